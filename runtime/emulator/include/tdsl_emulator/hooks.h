// The calls that the stand-in headers make into the emulator library.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

// Those of the CUDA thread that this host thread is running.
[[gnu::tls_model("initial-exec")]] extern __thread uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace tdsl::emulator {

// A line of device code. As a default argument, it is the line of the call.
struct SourceLine {
  const char* file;
  int line;

  static constexpr SourceLine Here(const char* file = __builtin_FILE(),
                                   int line = __builtin_LINE()) {
    return {file, line};
  }
};

// A kernel and its arguments. `invoke(copy of closure)` runs one CUDA thread.
struct KernelCall {
  const void* kernel;
  void (*invoke)(const void* closure);
  const void* closure;
  size_t closure_size;
};

cudaError_t Launch(const cudaLaunchConfig_t* config, const KernelCall& kernel);

// The running block's shared object named by `key`, poisoned on its first use.
void* SharedMemory(const void* key, size_t size);

// One access of `size` bytes, which must be device memory aligned to `size`.
void LoadGlobal(void* value, const void* address, size_t size);
void StoreGlobal(void* address, const void* value, size_t size);

void BlockBarrier(SourceLine where);

// One lane's part in an operation that the lanes in `mask` do together. Once they have all
// arrived, `result` receives the values of `count` lanes, starting at `first_lane`. The value of a
// lane outside the mask is poison.
struct WarpExchange {
  unsigned mask;
  const void* value;
  size_t size;
  void* result;
  int first_lane;
  int count;
  SourceLine where;
};

void ExchangeInWarp(const WarpExchange& exchange);

enum class Shuffle { kIndex, kDown, kXor };

// The lane whose value the running thread gets from a shuffle.
int ShuffleSource(Shuffle kind, int operand, int width);

// The running thread's linear index in a block that must have exactly `threads` threads.
int IndexInBlockOf(int threads);

}  // namespace tdsl::emulator
