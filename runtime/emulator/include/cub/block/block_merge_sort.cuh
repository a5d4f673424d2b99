// Stands in for CUB's stable sort of a block's pairs.
#pragma once

#include "tdsl_emulator/merge_sort.h"

namespace cub {

template <typename Key, int Threads, int Items, typename Value>
using BlockMergeSort = tdsl::emulator::MergeSort<Key, Value, Threads, Items, /*InWarp=*/false>;

}  // namespace cub
