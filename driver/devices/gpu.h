#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "driver/devices/runner.h"

namespace tdsl::driver {

// The major compute capability of each GPU that ranks can use, in the order of the ranks. With no
// CUDA driver there are none.
std::vector<int> FindGpus();

absl::StatusOr<std::vector<ir::Tensor>> RunOnGpus(const Invocation& invocation);

}  // namespace tdsl::driver
