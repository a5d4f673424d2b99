#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/module.h"
#include "ir/tensor.h"

namespace tdsl::driver {

// A tensor for each input of `entry`. A source is a safetensors file, or NAME=FILE for a .npy file,
// which takes precedence. With a seed, the inputs that no source gives are random.
absl::StatusOr<std::vector<ir::Tensor>> GatherInputs(const ir::Function& entry,
                                                     std::span<const std::string> sources,
                                                     std::optional<uint64_t> seed);

}  // namespace tdsl::driver
