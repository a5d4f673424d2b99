// Columns whose rows are shared among the threads of a block.
#pragma once

#include "runtime/device/hardware.cuh"
#include "runtime/device/reducers.cuh"

namespace tdsl {

// The block is `Down` rows of `Across` threads, and `Down` is a power of two. Gives each thread the
// total of its column, summed in a fixed tree.
template <int Across, int Down, typename Reducer, typename T>
__device__ __forceinline__ T column_total(const Running<Reducer, T>& mine) {
  T* totals = shared<Vec<T, Across * Down>>().lanes;
  totals[threadIdx.x] = mine.total;
  __syncthreads();
#pragma unroll
  for (int half = Across * Down / 2; half >= Across; half /= 2) {
    if (static_cast<int>(threadIdx.x) < half) {
      totals[threadIdx.x] = map(Reducer(), totals[threadIdx.x], totals[threadIdx.x + half]);
    }
    __syncthreads();
  }
  const T total = totals[threadIdx.x % Across];
  __syncthreads();  // The next reduction may use the same memory.
  return total;
}

}  // namespace tdsl
