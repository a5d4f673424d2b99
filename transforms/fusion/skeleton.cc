#include "transforms/fusion/skeleton.h"

#include <algorithm>

#include "ir/matmul.h"

namespace tdsl::transforms {

using Skeleton = ir::Fusion::Skeleton;

namespace {

constexpr int64_t kEnoughBlocks = 256;  // Two for each multiprocessor of an H100.
constexpr int64_t kTargetBlocks = 1024;
constexpr int64_t kColumnsPerBlock = 128;
constexpr int64_t kMinElementsPerBlock = 1 << 14;
constexpr int64_t kWorthALaunch = 4;     // The fewest parts that repay a second launch.
constexpr int64_t kMaxLength = 1 << 30;  // Kernels count along a reduction in 32 bits.

}  // namespace

int64_t PartsFor(const ir::Space& space, Skeleton skeleton) {
  const int64_t results = MaxPoints(space, 0, space.parallel);
  const int64_t length = MaxPoints(space, space.parallel, space.size());
  if (results == 0) return 1;
  const int64_t per_block = skeleton == Skeleton::kRow ? 1 : std::min(results, kColumnsPerBlock);
  const int64_t blocks = ir::DivideUp(results, per_block);
  const int64_t parts = std::min(ir::DivideUp(kTargetBlocks, blocks),
                                 length / ir::DivideUp(kMinElementsPerBlock, per_block));
  const bool repays = blocks < kEnoughBlocks && parts >= kWorthALaunch;
  return std::max(repays ? parts : 1, ir::DivideUp(length, kMaxLength));
}

std::vector<bool> AxesUsedBy(const ir::Op& op) {
  const ir::Compute& compute = *op.As<ir::Compute>();
  std::vector<bool> used(compute.space.size());
  for (const ir::Node& node : compute.body.nodes) {
    node.ForEachIndex([&](const ir::Index& index) {
      for (int axis = 0; axis < used.size(); ++axis)
        used[axis] = used[axis] || index.UsesAxis(axis);
    });
  }
  return used;
}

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
  // A small window, as in pooling, has no runs that are long enough to share among threads.
  constexpr int kSmallWindow = 64;
  const int64_t length = MaxPoints(space, space.parallel, space.size());
  const bool is_window = adjacent >= space.parallel && length > space.extent(adjacent).bound() &&
                         StrideAlong(address, space.parallel) != space.extent(adjacent);
  if (is_window && length <= kSmallWindow) return Skeleton::kColumn;
  if (adjacent >= 0) return adjacent < space.parallel ? Skeleton::kColumn : Skeleton::kRow;
  constexpr int kWarp = 32;
  return length < kWarp ? Skeleton::kColumn : Skeleton::kRow;
}

}  // namespace tdsl::transforms
