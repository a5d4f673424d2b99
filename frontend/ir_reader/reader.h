#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "ir/location.h"
#include "ir/module.h"

namespace tdsl::frontend {

// The module that `file` holds as IR text, verified. An error's message is a diagnostic that is
// ready to print.
absl::StatusOr<ir::Module> ReadIr(const std::shared_ptr<const ir::SourceFile>& file);

}  // namespace tdsl::frontend
