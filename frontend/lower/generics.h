#pragma once

#include <optional>
#include <span>

#include "frontend/lower/frame.h"

namespace tdsl::frontend {

// Binds in `frame` each of the function's `<...>` names, from the first argument whose type has it
// alone as the element type or as a size. A weak number decides only what nothing else does.
// `arguments` has an entry for each parameter.
bool InferGenerics(Frame& frame, const Site& call, const syntax::Function& function,
                   std::span<const std::optional<Operand>> arguments);

}  // namespace tdsl::frontend
