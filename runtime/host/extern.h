// What a user's own CUDA function is given:
//
//   void name(tdsl::Call& call, tdsl::Tensor<const T, Rank> arguments...,
//             tdsl::Tensor<T, Rank> results...)
//
// It enqueues its work with tdsl::Launch, or on call.stream() once call.StartLaunch() is true, and
// hands failures to call.Check. It may be recorded in a graph, so it must not allocate or wait.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "runtime/host/call.h"

namespace tdsl {

// Dense and row-major, in device memory. A kernel may take it by value.
template <typename T, int Rank>
struct Tensor {
  T* data;
  int64_t shape[Rank > 0 ? Rank : 1];

  __host__ __device__ int64_t size() const {
    int64_t elements = 1;
    for (int d = 0; d < Rank; ++d) elements *= shape[d];
    return elements;
  }
};

template <typename T, typename... Extents>
Tensor<const T, sizeof...(Extents)> Reads(const T* data, Extents... extents) {
  return {data, {extents...}};
}

template <typename T, typename... Extents>
Tensor<T, sizeof...(Extents)> Writes(T* data, Extents... extents) {
  return {data, {extents...}};
}

// Makes `function` one step of the schedule.
template <typename Function>
void Extern(Call& call, const Function& function) {
  const ScopedStep step(call, "extern");
  if (call.status().ok()) function();
}

}  // namespace tdsl
