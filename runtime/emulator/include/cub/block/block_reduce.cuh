// Stands in for CUB's default block reduction, and combines in its order: a tree inside each
// warp, then the warps from first to last.
#pragma once

#include <cuda_runtime.h>

namespace cub {

template <typename T, int Threads>
class BlockReduce {
  static constexpr int kWarps = (Threads + warpSize - 1) / warpSize;

 public:
  // As with CUB, a barrier must come between two uses.
  struct TempStorage {
    alignas(T) unsigned char warp_totals[kWarps * sizeof(T)];
  };

  explicit BlockReduce(TempStorage& storage)
      : warp_totals_(reinterpret_cast<T*>(storage.warp_totals)) {}

  // Thread 0 gets the result, and the others poison.
  template <typename Combine>
  T Reduce(T value, Combine combine,
           tdsl::emulator::SourceLine where = tdsl::emulator::SourceLine::Here()) {
    const int thread = tdsl::emulator::IndexInBlockOf(Threads);
    const int warp = thread / warpSize;
    const int lanes = min(warpSize, Threads - warp * warpSize);
    const bool leads_warp = thread % warpSize == 0;

    alignas(T) unsigned char gathered[warpSize * sizeof(T)];
    tdsl::emulator::ExchangeInWarp(
        {~0U >> (warpSize - lanes), &value, sizeof(T), gathered, 0, leads_warp ? lanes : 0, where});
    if (leads_warp) warp_totals_[warp] = Tree(reinterpret_cast<T*>(gathered), lanes, combine);
    tdsl::emulator::BlockBarrier(where);

    if (thread != 0) {
      __builtin_memset(static_cast<void*>(&value), 0xff, sizeof(T));
      return value;
    }
    T total = warp_totals_[0];
    for (int i = 1; i < kWarps; ++i) total = combine(total, warp_totals_[i]);
    return total;
  }

  T Sum(T value, tdsl::emulator::SourceLine where = tdsl::emulator::SourceLine::Here()) {
    return Reduce(value, [](const T& a, const T& b) -> T { return a + b; }, where);
  }

 private:
  template <typename Combine>
  static T Tree(T* values, int count, Combine& combine) {
    for (int step = 1; step < count; step *= 2) {
      for (int i = 0; i + step < count; i += 2 * step) {
        values[i] = combine(values[i], values[i + step]);
      }
    }
    return values[0];
  }

  T* warp_totals_;
};

}  // namespace cub
