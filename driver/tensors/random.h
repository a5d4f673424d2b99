#pragma once

#include <cstdint>

#include "ir/module.h"
#include "ir/tensor.h"

namespace tdsl::driver {

// Values for `port`, of an entry point whose first input is `first`. They depend on the seed and
// on the ports' names and types alone, so they are the same on every mesh, stage and machine.
ir::Tensor RandomInput(const ir::Port& port, const ir::Port& first, uint64_t seed);

}  // namespace tdsl::driver
