#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "ir/module.h"

namespace tdsl::ir {

struct Violation {
  const Function* function;  // Null if the mesh is at fault.
  const Op* op;              // Null if no one op is.
  std::string message;
};

// The first rule that `module` breaks. It takes time linear in the module's size.
//
// An affine read of a whole tensor is checked exactly. What depends on the device or is not affine
// is checked at a few extreme points, so that no valid module fails, and a read that has guards or
// depends on symbols or data is not checked against its bounds. The interpreter checks all.
std::optional<Violation> FindViolation(const Module& module);

// The same, as an internal error that names the function and the op.
absl::Status Verify(const Module& module);

}  // namespace tdsl::ir
