#pragma once

#include "frontend/lower/frame.h"

namespace tdsl::frontend {

// Runs the body of `function`, whose parameters are bound in `frame`, and gives what it returns.
// That is made to conform to `result`, if there is one.
Value RunBody(Frame& frame, const syntax::Function& function, const std::optional<Type>& result);

// Gives a tensor's IR value the user's name, if it has none.
void NameValue(ir::Function& function, const Value& value, const std::string& name);

}  // namespace tdsl::frontend
