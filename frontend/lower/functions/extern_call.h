#pragma once

#include <span>
#include <string>
#include <vector>

#include "frontend/lower/session.h"

namespace tdsl::frontend {

// Calls the CUDA function `name` in the file at `path`, which is relative to the file that names
// it. The arguments are tensors and numbers. Gives a tensor, or a tuple unless there is one result.
Value LowerExtern(const Site& site, const std::string& name, const std::string& path,
                  const ir::Location& path_location, std::span<const Operand> arguments,
                  std::vector<ir::TensorType> results);

}  // namespace tdsl::frontend
