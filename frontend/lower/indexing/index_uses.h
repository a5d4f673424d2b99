#pragma once

#include <span>
#include <vector>

#include "frontend/lower/frame.h"

namespace tdsl::frontend {

// The dimensions where one index stands alone as a subscript.
struct IndexUses {
  struct Use {
    ir::Dim dim;
    ir::Location location;
  };
  std::vector<Use> plain;
  std::vector<Use> covered;  // By `??`.
  bool met_error = false;    // A subscript that is wrong, whatever the range.

  const std::vector<Use>& deciding() const { return plain.empty() ? covered : plain; }
};

// Those of `binders[0]` in `body`. The other binders are not in scope yet.
IndexUses FindUses(Frame& frame, std::span<const syntax::Binder> binders, const syntax::Expr& body);

}  // namespace tdsl::frontend
