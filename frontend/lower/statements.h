#pragma once

#include <optional>
#include <span>
#include <string>

#include "frontend/lower/frame.h"

namespace tdsl::frontend {

// Runs the body of `function`, whose parameters are bound in `frame`, and gives what it returns.
// That is made to conform to `result`, if there is one.
Value RunBody(Frame& frame, const syntax::Function& function, const std::optional<Type>& result);

// In a scope of its own. What follows a `return` runs only if that was not reached.
void RunBlock(Frame& frame, std::span<const syntax::Statement> block);

// Binds the names in `pattern` to `value` or its items.
void Declare(Frame& frame, const syntax::Pattern& pattern, Value value, bool is_variable = false,
             const Type* type = nullptr);

// Gives a tensor's IR value the user's name, if it has none.
void NameValue(ir::Function& function, const Value& value, const std::string& name);

}  // namespace tdsl::frontend
