// Runs a generated library on tensors in host memory, for `tdsl run` and `tdsl bench`.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <initializer_list>
#include <utility>

#include "runtime/host/program.h"
#include "runtime/host/run_request.h"

namespace tdsl {

struct EntryPoint {
  const char* name;
  int (*call)(Context* context, void* const* tensors, cudaStream_t stream);
};

namespace internal {

// A pointer that converts to whichever pointer a function takes.
struct AnyPointer {
  void* pointer;

  template <typename T>
  operator T*() const {  // NOLINT(google-explicit-constructor)
    return static_cast<T*>(pointer);
  }
};

template <typename Handle, typename... Rest>
int Spread(int (*function)(Handle*, Rest...), Context* context, void* const* tensors,
           cudaStream_t stream) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return function(reinterpret_cast<Handle*>(context), AnyPointer{tensors[kIndex]}..., stream);
  }(std::make_index_sequence<sizeof...(Rest) - 1>());
}

}  // namespace internal

// `Function` is the C function for the export `name`.
template <auto Function>
EntryPoint Entry(const char* name) {
  return {name, [](Context* context, void* const* tensors, cudaStream_t stream) {
            return internal::Spread(Function, context, tensors, stream);
          }};
}

// The body of a RunFunction.
const char* Serve(const RunRequest& request, const Program& program,
                  std::initializer_list<EntryPoint> entries);

}  // namespace tdsl
