#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "frontend/lower/session.h"

namespace tdsl::frontend {

class Frame;

// A written type, with its names and sizes worked out.
struct Type {
  std::optional<std::vector<Type>> members;  // Set for a tuple, which has none of the rest.
  ir::TensorType tensor;
  std::optional<int> ellipsis;  // How many of the dimensions come before the `...`.
  std::optional<ir::Sharding> sharding;
};

// Gives nothing if it reports an error, or meets Poison.
std::optional<Type> ResolveType(Frame& frame, const syntax::Type& type);

// `operand` as a value of `type`: a weak value adapts, and a tensor is pinned to any placement.
// `what` names it in an error, and `declared` is where its type was written.
Value Conform(const Site& site, const Operand& operand, const Type& type, std::string_view what,
              const ir::Location& declared);

}  // namespace tdsl::frontend
