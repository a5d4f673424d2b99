#pragma once

#include <optional>
#include <span>

#include "frontend/lower/frame.h"

namespace tdsl::frontend {

// A function, or a struct, whose parameters are then its fields.
struct Generic {
  const syntax::Identifier& name;
  std::span<const syntax::Identifier> generics;
  std::span<const syntax::Field> parameters;
};

// Binds in `frame` each of the `<...>` names, from the first argument whose type has it alone as
// the element type, a size or a struct's argument. A weak number decides only what nothing else
// does. `arguments` has an entry for each parameter.
bool InferGenerics(Frame& frame, const Site& call, const Generic& callee,
                   std::span<const std::optional<Operand>> arguments);

// Whether the types of `parameters` use `generic` where mesh axes may stand.
bool MayBeAxes(std::span<const syntax::Field> parameters, const syntax::Identifier& generic);

}  // namespace tdsl::frontend
