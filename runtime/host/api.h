// The bodies of a generated library's C functions. `Handle` is its opaque name for a Context.
#pragma once

#include <array>
#include <cstddef>

#include "runtime/host/call.h"
#include "runtime/host/program.h"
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

template <typename Handle, typename... Elements>
int Run(Handle* context, cudaStream_t stream, void (*schedule)(Call&, Elements*...),
        Elements*... tensors) {
  const std::array<const void*, sizeof...(Elements)> pointers = {tensors...};
  const auto issue = [&](Call& call) { schedule(call, tensors...); };
  return Report(Enqueue(reinterpret_cast<Context*>(context), stream,
                        reinterpret_cast<const void*>(schedule), pointers, Schedule(issue)));
}

}  // namespace tdsl
