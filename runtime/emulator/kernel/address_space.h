#pragma once

#include <cstddef>
#include <vector>

#include "runtime/emulator/machine/error.h"
#include "runtime/emulator/machine/footprint.h"
#include "runtime/emulator/machine/memory.h"

namespace tdsl::emulator {

struct Access {
  Range range;
  size_t alignment;
  bool writes;
  // Set where the code promises global memory, not shared memory or a constant.
  bool global_only = false;
};

// The memory that the threads of a launch may touch, apart from their own stacks.
class AddressSpace {
 public:
  static constexpr size_t kSharedLimit = size_t{48} << 10;

  AddressSpace(const DeviceMemory& memory, Range arguments);

  // Records the access if it is legal.
  bool Allows(const Access& access);
  // Why `Allows` refused.
  Error Explain(const Access& access) const;

  // Null if the object would take the block past kSharedLimit.
  void* SharedObject(const void* key, size_t size);
  void PoisonSharedMemory();

  int64_t bytes_read() const { return read_.size(); }
  int64_t bytes_written() const { return written_.size(); }

 private:
  struct alignas(128) SharedLine {
    std::byte bytes[128];
  };

  struct Shared {
    const void* key;
    size_t size;
    // Longer than `size`, so that an overrun misses the other objects.
    std::vector<SharedLine> storage;
  };

  bool IsShared(Range range) const;
  bool IsConstant(Range range);

  const DeviceMemory& memory_;
  Range arguments_;
  // The built-in variables, and the read-only segments that have been read so far.
  std::vector<Range> constants_;
  std::vector<Shared> shared_;
  size_t shared_size_ = 0;
  Footprint read_;
  Footprint written_;
};

}  // namespace tdsl::emulator
