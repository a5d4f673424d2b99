#pragma once

#include <cstdint>
#include <optional>

#include "ir/module.h"
#include "ir/tensor.h"

namespace tdsl::driver {

inline constexpr int64_t kLargestRandomInteger = 100;

// Values for `port`, of an entry point whose first input is `first`. They depend on the seed and
// on the ports' names and types alone, so they are the same on every mesh, stage and machine.
// An index is from 0 to `largest_index`.
ir::Tensor RandomInput(const ir::Port& port, const ir::Port& first, uint64_t seed,
                       std::optional<int64_t> largest_index);

}  // namespace tdsl::driver
