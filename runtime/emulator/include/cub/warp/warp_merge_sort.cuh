// Stands in for CUB's stable sort of the pairs in a part of a warp.
#pragma once

#include "tdsl_emulator/merge_sort.h"

namespace cub {

template <typename Key, int Items, int Threads, typename Value>
using WarpMergeSort = tdsl::emulator::MergeSort<Key, Value, Threads, Items, /*InWarp=*/true>;

}  // namespace cub
