#pragma once

#include <optional>
#include <span>

#include "frontend/lower/frame.h"

namespace tdsl::frontend {

// begin, begin + 1, ...: `dim` of them. `begin` may depend on enclosing indices.
struct IndexRange {
  ir::Index begin;
  ir::Dim dim;
};

// The range of `binders[0]`: as written, or else that of the dimensions in `body` where it stands
// alone. The other binders are not in scope yet. Gives nothing on an error or Poison.
std::optional<IndexRange> FindRange(Frame& frame, std::span<const syntax::Binder> binders,
                                    const syntax::Expr& body);

}  // namespace tdsl::frontend
