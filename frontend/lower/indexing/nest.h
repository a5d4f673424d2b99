#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "frontend/lower/session.h"

// Cutting computes out of Emitter::elements, whose extents may depend on earlier axes.
namespace tdsl::frontend {

// A compute over some axes of Emitter::elements. Where the IR does not let an extent depend on
// another axis, the axis runs to the largest that the extent can be, and `inside` masks the rest.
struct Nest {
  Nest(const Site& site, std::span<const int> parallel, std::span<const int> reduced);

  // The yields of `op`, which was built from Emitter::elements.
  std::vector<ir::NodeId> Copy(const ir::Op& op) { return compute.Inline(op, position, inside); }

  ir::ComputeBuilder compute;
  std::vector<ir::Index> position;  // Where each of those axes stands in `compute`.
  std::vector<ir::Index> inside;    // Guards.
};

// Those of `candidates` that `op` or the extents of `inner` use, directly or through extents.
std::vector<int> AxesUsed(const ir::Op& op, std::span<const int> candidates,
                          std::span<const int> inner = {});

// The values of `index` at the points that are being evaluated, found by trying them all. Gives
// nothing if they are too many or not known yet. With no points, the range is empty.
std::optional<ir::Range> ExactRange(const Emitter& emitter, const ir::Index& index,
                                    std::span<const ir::Index> conditions);

// A run-time check at the points that are being evaluated, on nodes of Emitter::elements.
void CheckElements(const Site& site, ir::NodeId holds, ir::NodeId first, ir::NodeId second,
                   std::string message);

}  // namespace tdsl::frontend
