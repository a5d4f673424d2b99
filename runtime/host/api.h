// The bodies of a generated library's C functions. `Handle` is its opaque name for a Context.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/host/call.h"
#include "runtime/host/program.h"
#include "runtime/host/read_back.h"
#include "runtime/host/status.h"

namespace tdsl {

// Gives the status's code, and keeps a failure's message for LastError on this thread.
int Report(Status status);
const char* LastError();

template <typename Handle>
int Create(const Program& program, Handle** contexts, const int* devices) {
  return Report(CreateContexts(program, devices, reinterpret_cast<Context**>(contexts)));
}

template <typename Handle>
int CreateRank(const Program& program, Handle** context, int rank, ncclComm* world) {
  return Report(CreateContext(program, rank, world, reinterpret_cast<Context**>(context)));
}

template <typename Handle>
int Destroy(Handle** contexts, size_t count) {
  if (contexts == nullptr) return Status::kOk;
  return Report(DestroyContexts({reinterpret_cast<Context**>(contexts), count}));
}

template <typename Handle>
int Wait(Handle* context, cudaStream_t stream) {
  return Report(Synchronize(reinterpret_cast<Context*>(context), stream));
}

// A run-time size, as the caller gave it.
struct Size {
  const char* name;
  int64_t value;
  int64_t most;
};

namespace internal {

Status Validate(const Size& size);
inline Status Validate(const void* /*tensor*/) { return {}; }

inline int64_t Unwrap(const Size& size) { return size.value; }
template <typename T>
T* Unwrap(T* tensor) {
  return tensor;
}

inline uintptr_t KeyOf(const Size& size) { return size.value; }
inline uintptr_t KeyOf(const void* tensor) { return reinterpret_cast<uintptr_t>(tensor); }

}  // namespace internal

// Each argument is a Size or a tensor.
template <typename Handle, typename... Parameters, typename... Arguments>
int Run(Handle* context, cudaStream_t stream, void (*schedule)(Call&, Parameters...),
        Arguments... arguments) {
  for (const Status& status : {Status(), internal::Validate(arguments)...}) {
    if (!status.ok()) return Report(status);
  }
  const uintptr_t key[] = {reinterpret_cast<uintptr_t>(schedule), internal::KeyOf(arguments)...};
  return Report(Enqueue(reinterpret_cast<Context*>(context), stream, key,
                        [&](Call& call) { schedule(call, internal::Unwrap(arguments)...); }));
}

}  // namespace tdsl
