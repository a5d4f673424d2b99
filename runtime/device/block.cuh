// Reduction over a whole block.
#pragma once

#include <cub/block/block_reduce.cuh>

#include "runtime/device/hardware.cuh"

namespace tdsl {

template <int Threads, typename T>
struct BlockScratch {
  typename cub::BlockReduce<T, Threads>::TempStorage partials;
  T total;
};

// Every thread gets the total. Calls may follow one another with no barrier between: the one here
// protects `partials`, and the one inside CUB protects `total`.
template <int Threads, typename Reducer, typename T>
__device__ __forceinline__ T block_reduce(T value) {
  auto& scratch = shared<BlockScratch<Threads, T>>();
  value = cub::BlockReduce<T, Threads>(scratch.partials).Reduce(value, Reducer());
  if (threadIdx.x == 0) scratch.total = value;
  __syncthreads();
  return scratch.total;
}

}  // namespace tdsl
