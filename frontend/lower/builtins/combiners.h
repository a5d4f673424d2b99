#pragma once

#include <optional>
#include <span>
#include <vector>

#include "frontend/lower/session.h"

// What `reduce` and `scan` share: a function of the user's, over one tensor or several.
namespace tdsl::frontend {

// One tensor, or those of a tuple, broadcast to one shape.
std::optional<std::vector<Tensor>> AsMembers(const Site& site, const Operand& operand);

// `members` in the form of `like`: a tuple, or one value.
Value LikeMembers(const Operand& like, std::vector<Value> members);

// The body of an ir::Combiner that calls `function` on two elements of `members`, which came from
// `like`.
std::optional<ir::Body> LowerCombiner(const Site& site, const Operand& function,
                                      const Operand& like, std::span<const Tensor> members);

}  // namespace tdsl::frontend
