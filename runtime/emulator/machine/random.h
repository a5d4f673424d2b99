#pragma once

#include <cstdint>

namespace tdsl::emulator {

// A linear congruential generator: it is drawn from at every switch between CUDA threads.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint32_t Next() {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return state_ >> 32;
  }

  uint32_t Below(uint32_t bound) { return (uint64_t{Next()} * bound) >> 32; }

 private:
  uint64_t state_;
};

}  // namespace tdsl::emulator
