// What the stand-ins for CUB's block and warp merge sorts share.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <numeric>

namespace tdsl::emulator {

template <typename Key, typename Value, int Threads, int Items, bool InWarp>
class MergeSort {
  static constexpr int kCount = Threads * Items;

 public:
  // As with CUB, a barrier must come before it is used for anything else.
  struct TempStorage {
    union {
      Key keys[kCount];
      Value values[kCount];
    };
    uint16_t order[kCount];
  };

  explicit MergeSort(TempStorage& storage) : storage_(storage) {
    static_assert((Threads & (Threads - 1)) == 0 && (!InWarp || Threads <= warpSize));
  }

  // Each thread has neighbouring items, before and after.
  template <typename Less>
  void StableSort(Key (&keys)[Items], Value (&values)[Items], Less less) {
    const int first = (InWarp ? threadIdx.x % Threads : IndexInBlockOf(Threads)) * Items;
    for (int i = 0; i < Items; ++i) storage_.keys[first + i] = keys[i];
    Synchronize();
    if (first == 0) {
      std::iota(storage_.order, storage_.order + kCount, 0);
      std::sort(storage_.order, storage_.order + kCount, [&](int a, int b) {
        const Key x = storage_.keys[a];
        const Key y = storage_.keys[b];
        return less(x, y) || (!less(y, x) && a < b);
      });
    }
    Synchronize();
    for (int i = 0; i < Items; ++i) keys[i] = storage_.keys[storage_.order[first + i]];
    Synchronize();
    for (int i = 0; i < Items; ++i) storage_.values[first + i] = values[i];
    Synchronize();
    for (int i = 0; i < Items; ++i) values[i] = storage_.values[storage_.order[first + i]];
  }

 private:
  static void Synchronize() {
    if constexpr (InWarp) {
      __syncwarp(~0U >> (warpSize - Threads) << (threadIdx.x % warpSize / Threads * Threads));
    } else {
      __syncthreads();
    }
  }

  TempStorage& storage_;
};

}  // namespace tdsl::emulator
