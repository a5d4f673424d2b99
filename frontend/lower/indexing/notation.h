#pragma once

#include <span>

#include "frontend/lower/builtins/reductions.h"
#include "frontend/lower/frame.h"

// Index notation. The body is evaluated once, with each index bound to an Element. Its nodes gather
// in Emitter::elements, and each `let` or reducer copies those that it needs into a compute.
namespace tdsl::frontend {

// `let name[binders] = body`.
Value EvaluateIndexed(Frame& frame, const Site& site, std::span<const syntax::Binder> binders,
                      const syntax::Expr& body);

// `sum(body for binders)`. It is a compute of its own, over the enclosing indices that it uses.
Value EvaluateReducer(Frame& frame, const Site& site, Reduction reduction,
                      std::span<const syntax::Binder> binders, const syntax::Expr& body);

}  // namespace tdsl::frontend
