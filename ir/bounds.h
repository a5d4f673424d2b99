#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/op.h"

// Proofs about an index at all points of a space, whose extents may depend on symbols, on the
// device and on earlier axes.
namespace tdsl::ir {

// An expression that `index` is never below. It has no axis in which `index` is monotonic, so with
// no axes left it is reached, unless the space is empty there.
Index Lowest(Index index, const Space& space);
inline Index Highest(const Index& index, const Space& space) { return -Lowest(-index, space); }

bool IsNeverNegative(const Index& index, const Space& space);

// The guards that a read at `indices` of a tensor of `shape` needs; none if it is proved safe.
std::vector<Index> GuardsFor(std::span<const Index> indices, const Shape& shape,
                             const Space& space);

}  // namespace tdsl::ir
