// The entry points of device code: those in hooks.h, and those that the compiler inserts.
#include "tdsl_emulator/hooks.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/emulator/kernel/block.h"

namespace tdsl::emulator {
namespace {

inline void CheckPlainAccess(uintptr_t address, size_t size, size_t alignment, bool writes) {
  if (address - running.stack.begin < running.stack.size) [[likely]] {
    return;
  }
  running.block->Check({{address, size}, alignment, writes});
}

}  // namespace

void* SharedMemory(const void* key, size_t size) {
  void* object = running.block->memory().SharedObject(key, size);
  if (object == nullptr) {
    running.block->Fail({cudaErrorLaunchOutOfResources,
                         Text("takes the block past ", AddressSpace::kSharedLimit,
                              " bytes of shared memory with an object of ", size, " bytes")});
  }
  return object;
}

void LoadGlobal(void* value, const void* address, size_t size) {
  running.block->Check({Range::Of(address, size), size, /*writes=*/false, /*global_only=*/true});
  std::memcpy(value, address, size);
}

void StoreGlobal(void* address, const void* value, size_t size) {
  running.block->Check({Range::Of(address, size), size, /*writes=*/true, /*global_only=*/true});
  std::memcpy(address, value, size);
}

void BlockBarrier(SourceLine where) { running.block->Barrier(where); }

void ExchangeInWarp(const WarpExchange& exchange) { running.block->Exchange(exchange); }

// As the PTX manual defines shfl.sync: a source past the end of the segment is the lane itself.
int ShuffleSource(Shuffle kind, int operand, int width) {
  if (width > kWarpSize || !std::has_single_bit(static_cast<unsigned>(width))) {
    running.block->Fail({cudaErrorLaunchFailure, Text("shuffles with a width of ", width,
                                                      ", which is not a power of 2 up to 32")});
  }
  const int lane = running.block->thread() % kWarpSize;
  const int segment = lane & -width;
  operand &= kWarpSize - 1;
  if (kind == Shuffle::kIndex) return segment + operand % width;
  const int source = kind == Shuffle::kDown ? lane + operand : lane ^ operand;
  return source < segment + width ? source : lane;
}

int IndexInBlockOf(int threads) {
  if (threads != running.block->size()) {
    running.block->Fail(
        {cudaErrorLaunchFailure,
         Text("uses a primitive for ", threads, " threads in a block of ", running.block->size())});
  }
  return running.block->thread();
}

// -fsanitize=kernel-address puts a call before each access through a pointer, and links no runtime.
// It picks a sized call only for a type aligned to its size, or to 8 bytes if the size is 16.
extern "C" {

#define TDSL_SIZED_ACCESS_HOOKS(size)                                     \
  void __asan_load##size##_noabort(uintptr_t address) {                   \
    CheckPlainAccess(address, size, std::min(size, 8), /*writes=*/false); \
  }                                                                       \
  void __asan_store##size##_noabort(uintptr_t address) {                  \
    CheckPlainAccess(address, size, std::min(size, 8), /*writes=*/true);  \
  }
TDSL_SIZED_ACCESS_HOOKS(1)
TDSL_SIZED_ACCESS_HOOKS(2)
TDSL_SIZED_ACCESS_HOOKS(4)
TDSL_SIZED_ACCESS_HOOKS(8)
TDSL_SIZED_ACCESS_HOOKS(16)
#undef TDSL_SIZED_ACCESS_HOOKS

void __asan_loadN_noabort(uintptr_t address, size_t size) {
  CheckPlainAccess(address, size, 1, /*writes=*/false);
}

void __asan_storeN_noabort(uintptr_t address, size_t size) {
  CheckPlainAccess(address, size, 1, /*writes=*/true);
}

// These maintain shadow memory, which the emulator does not have.
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}

}  // extern "C"

}  // namespace tdsl::emulator
