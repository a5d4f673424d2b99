#pragma once

#include <optional>
#include <span>

#include "frontend/lower/session.h"

namespace tdsl::frontend {

// Checks the arguments, one for each parameter and empty for its default, and emits a call of the
// instance for them. On elements of index notation, the body runs in place instead.
Value CallFunction(const Site& site, UserFunction callee,
                   std::span<const std::optional<Operand>> arguments);

// Adds an exported function to the module.
void LowerEntryPoint(Session& session, UserFunction entry);

// Checks a function that nothing calls, as far as that is possible without its arguments.
void CheckUncalled(Session& session, UserFunction function);

}  // namespace tdsl::frontend
