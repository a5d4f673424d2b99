#pragma once

#include <optional>
#include <span>
#include <string>

#include "frontend/lower/frame.h"

namespace tdsl::frontend {

// Checks the arguments, one for each parameter and empty for its default, and emits a call of the
// instance for them, or runs the body in place. It gives what RunFunction does.
Value CallFunction(const Site& site, const UserFunction& callee,
                   std::span<const std::optional<Operand>> arguments);

// Gives a tuple of the result and the last value of each `inout` parameter. The generics are bound
// in `frame`, and so are the parameters, in order and last. Without `pins_result`, the placements
// in the result's type are left to the caller.
Value RunFunction(Frame& frame, const Site& site, const syntax::Function& function,
                  bool pins_result = true);

// A closure, with the values that it uses as they are now.
Value Capture(Frame& frame, const syntax::Closure& closure, const Site& site);

std::optional<Type> ResolveIfWritten(Frame& frame, const syntax::TypePtr& type);

// Moves the emitter's function into the module.
void Finish(Emitter& emitter, const syntax::Function& source, std::string name);

// Checks a function that nothing calls, as far as that is possible without its arguments.
void CheckUncalled(Session& session, const UserFunction& function);

}  // namespace tdsl::frontend
