#pragma once

#include <optional>
#include <span>
#include <utility>

#include "frontend/lower/frame.h"

namespace tdsl::frontend {

// begin, begin + 1, ...: `dim` of them. Both may depend on enclosing indices, and `begin` on data.
struct IndexRange {
  ir::Index begin;
  ir::Dim dim;
  // If its length depends on data: the first value that counts, and the one after the last.
  std::optional<std::pair<ir::Index, ir::Index>> counted;
};

// The range of `binders[0]`: as written, or else that of the dimensions in `body` where it stands
// alone. The other binders are not in scope yet. Gives nothing on an error or Poison.
std::optional<IndexRange> FindRange(Frame& frame, std::span<const syntax::Binder> binders,
                                    const syntax::Expr& body, bool is_on_left);

}  // namespace tdsl::frontend
