// Does a long reduction with few results in two steps, so that the first fills the GPU. The order
// of the sums stays fixed, as it would not with atomics.
//
//   y = sum(x[k] for k in 0..1000000)
//   =>
//   part[p in 0..62] = sum(x[16384 * p + k] for k in 0..min(16384, 1000000 - 16384 * p))
//   y = sum(part[p] for p)

#include <utility>
#include <vector>

#include "fmt/format.h"
#include "transforms/fusion/skeleton.h"
#include "transforms/passes.h"
#include "transforms/rewriter.h"

namespace tdsl::transforms {
namespace {

using ir::Index;
using Skeleton = ir::Fusion::Skeleton;

constexpr int64_t kChunkAlignment = 16;  // Elements, so that chunks take the widest loads.

// The first reduced axis that is long enough, else the longest.
int AxisToCut(const ir::Space& space, int64_t parts) {
  int longest = space.parallel;
  for (int axis = space.parallel; axis < space.size(); ++axis) {
    if (space.extent(axis).bound() >= parts) return axis;
    if (space.extent(axis).bound() > space.extent(longest).bound()) longest = axis;
  }
  return longest;
}

// The reduction of each chunk, with the chunks along a new first dimension.
std::vector<ir::ValueId> ReduceChunks(Rewriter& rewriter, const ir::Op& op, int64_t parts) {
  const ir::Compute& compute = *op.As<ir::Compute>();
  const int cut = AxisToCut(compute.space, parts);
  const int64_t length = compute.space.extent(cut).bound();
  int64_t chunk = ir::DivideUp(length, parts);
  if (chunk > kChunkAlignment) chunk = ir::DivideUp(chunk, kChunkAlignment) * kChunkAlignment;

  ir::ComputeBuilder chunks(rewriter.function());
  const Index begin = chunks.AddParallelAxis({ir::DivideUp(length, chunk)}, "part") * chunk;
  std::vector<Index> point;
  for (const auto& [dim, name, split] : compute.space.axes) {
    const Index extent = dim.extent.SubstituteAxes(point);
    if (point.size() < compute.space.parallel) {
      point.push_back(chunks.AddParallelAxis(dim, name));
    } else if (point.size() == cut) {
      point.push_back(begin + chunks.AddReducedAxis({Max(Min(chunk, extent - begin), 0)}, name));
    } else {
      point.push_back(chunks.AddReducedAxis({extent, dim.name}, name));
    }
  }
  const std::vector<ir::NodeId> yields = chunks.Inline(op, point);
  std::vector<ir::TensorType> types;
  types.reserve(yields.size());
  for (ir::NodeId yield : yields) {
    types.push_back({chunks.node(yield).dtype, chunks.space().ParallelShape()});
  }
  ir::Op first_step = op;
  chunks.Rebuild(first_step, yields);
  return rewriter.Add(std::move(first_step), std::move(types));
}

void SplitReduction(Rewriter& rewriter, ir::Op& op, int64_t parts) {
  ir::Function& function = rewriter.function();
  const std::vector<ir::ValueId> partials = ReduceChunks(rewriter, op, parts);
  const ir::Shape shape = function.type(partials[0]).shape;
  ir::ComputeBuilder total(function, ir::Shape(shape.begin() + 1, shape.end()));
  std::vector<Index> indices = total.space().vars();
  indices.insert(indices.begin(), total.AddReducedAxis(shape[0], "part"));
  std::vector<ir::NodeId> yields;
  const ir::Reducer reducer = *op.As<ir::Compute>()->reducer;
  for (int i = 0; i < partials.size(); ++i) {
    function[partials[i]].name =
        fmt::format("partial_{}", Arity(reducer) <= 1 ? Name(reducer) : MemberName(reducer, i));
    yields.push_back(total.Load(partials[i], indices));
  }
  total.Rebuild(op, yields);
}

}  // namespace

void SplitReductions(ir::Module& module) {
  for (ir::Function& function : module.functions) {
    Rewriter::Run(function, [&](Rewriter& rewriter, ir::Op& op) {
      const auto* compute = op.As<ir::Compute>();
      const Skeleton skeleton = compute ? SkeletonFor(function, op) : Skeleton::kPointwise;
      if (skeleton == Skeleton::kRow || skeleton == Skeleton::kColumn) {
        const int64_t parts = PartsFor(compute->space, skeleton);
        if (parts > 1) SplitReduction(rewriter, op, parts);
      }
      rewriter.Keep(op);
    });
  }
}

}  // namespace tdsl::transforms
