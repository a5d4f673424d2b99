#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "runtime/emulator/machine/memory.h"

namespace tdsl::emulator {

// The stacks of one launch's fibers, on loan from a pool that outlives it.
class FiberStacks {
 public:
  static constexpr size_t kSize = size_t{256} << 10;

  FiberStacks();
  FiberStacks(const FiberStacks&) = delete;
  FiberStacks& operator=(const FiberStacks&) = delete;
  ~FiberStacks();

  // The lowest address of kSize bytes, or null if the host has no memory left.
  std::byte* Take();
  void GiveBack(std::byte* stack) { free_.push_back(stack); }

 private:
  std::vector<std::unique_ptr<Pages>> owned_;
  std::vector<std::byte*> free_;
};

}  // namespace tdsl::emulator
