#include "transforms/fusion/skeleton.h"

#include "ir/matmul.h"

namespace tdsl::transforms {

using Skeleton = ir::Fusion::Skeleton;

int64_t MaxPoints(const ir::Space& space, int begin, int end) {
  ir::Index points = 1;
  for (int axis = begin; axis < end; ++axis) points = points * space.extent(axis).bound();
  return points.constant();
}

Skeleton SkeletonFor(const ir::Function& function, const ir::Op& op) {
  const ir::Compute& compute = *op.As<ir::Compute>();
  const ir::Space& space = compute.space;
  const ir::Body& body = compute.body;
  const std::optional<ir::Reducer> reducer = compute.reducer;
  if (!reducer) return Skeleton::kPointwise;
  if (AsMatmul(function, op)) return Skeleton::kMatmul;

  ir::Index address;
  int64_t most_bytes = 0;
  for (const ir::Node& node : body.nodes) {
    const auto* read = node.As<ir::Read>();
    if (read == nullptr) continue;
    const ir::TensorType& type = function.type(op.operands[read->operand]);
    if (type.MaxBytes() <= most_bytes) continue;
    most_bytes = type.MaxBytes();
    address = type.Offset(read->indices);
  }
  // In a sliding window both kinds of axis are adjacent, and the parallel one is the longer.
  int adjacent = -1;
  for (int axis = 0; axis < space.size(); ++axis) {
    const int64_t longest = adjacent < 0 ? 1 : space.extent(adjacent).bound();
    if (space.extent(axis).bound() > longest && StrideAlong(address, axis) == ir::Index(1)) {
      adjacent = axis;
    }
  }
  if (adjacent >= 0) return adjacent < space.parallel ? Skeleton::kColumn : Skeleton::kRow;
  constexpr int kWarp = 32;
  return MaxPoints(space, space.parallel, space.size()) < kWarp ? Skeleton::kColumn
                                                                : Skeleton::kRow;
}

}  // namespace tdsl::transforms
