#include "driver/explain_footprint.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "backend/memory/staging.h"

namespace tdsl::driver {
namespace {

using Boxes = std::vector<const tdsl::Box*>;

int64_t End(const tdsl::Interval& interval) {
  return interval.begin + (interval.count - 1) * interval.step + 1;
}

// Sorts the positions in [begin, end), where no box begins or ends, by the boxes that hold them.
void Classify(const Boxes& boxes, size_t dim, int64_t begin, int64_t end,
              std::map<Boxes, int64_t>& positions) {
  Boxes around;
  int64_t period = 1;
  for (const tdsl::Box* box : boxes) {
    const tdsl::Interval& interval = (*box)[dim];
    if (interval.begin > begin || End(interval) < end) continue;
    around.push_back(box);
    const int64_t factor = interval.step / std::gcd(period, interval.step);
    period = factor > (end - begin) / period ? end - begin : period * factor;
  }
  // The pattern repeats, so the positions that some box holds in the first period stand for all.
  std::map<int64_t, Boxes> holders;
  for (const tdsl::Box* box : around) {
    const tdsl::Interval part = Overlap({begin, period}, (*box)[dim]);
    for (int64_t i = 0; i < part.count; ++i) holders[part.begin + i * part.step].push_back(box);
  }
  for (const auto& [position, holding] : holders) {
    positions[holding] += (end - position + period - 1) / period;
  }
}

int64_t UnionSizeFrom(const Boxes& boxes, size_t dim) {
  if (dim == boxes[0]->size()) return 1;
  std::set<int64_t> edges;
  for (const tdsl::Box* box : boxes) edges.insert({(*box)[dim].begin, End((*box)[dim])});
  std::map<Boxes, int64_t> positions;
  for (auto end = std::next(edges.begin()); end != edges.end(); ++end) {
    Classify(boxes, dim, *std::prev(end), *end, positions);
  }
  int64_t size = 0;
  for (const auto& [holding, count] : positions) size += count * UnionSizeFrom(holding, dim + 1);
  return size;
}

// An extent that depends on other axes is taken at its bound.
ir::Box Ranges(const ir::Space& space) {
  ir::Box ranges;
  for (int axis = 0; axis < space.size(); ++axis) {
    const ir::Index& extent = space.extent(axis);
    ranges.push_back({0, extent.Uses(ir::Var::Kind::kAxis) ? extent.bound() : extent});
  }
  return ranges;
}

// `runs` is 0 if the read never happens, and 1 otherwise.
Access AccessAt(const ir::Function& function, ir::ValueId value, std::span<const ir::Index> indices,
                const ir::Box& ranges, const ir::Index& runs) {
  Access access{value, {}, runs};
  for (size_t dim = 0; dim < indices.size(); ++dim) {
    access.box.push_back(ir::Reach(indices[dim], ranges, function.type(value).shape[dim].extent));
  }
  for (int axis = 0; axis < ranges.size(); ++axis) {
    const auto uses_axis = [&](const ir::Index& index) { return index.UsesAxis(axis); };
    if (std::ranges::any_of(indices, uses_axis)) access.limit = access.limit * ranges[axis].count;
  }
  return access;
}

}  // namespace

int64_t UnionSize(std::vector<tdsl::Box> boxes) {
  std::erase_if(boxes, [](const tdsl::Box& box) { return Elements(box) == 0; });
  if (boxes.empty()) return 0;
  Boxes all;
  all.reserve(boxes.size());
  for (const tdsl::Box& box : boxes) all.push_back(&box);
  return UnionSizeFrom(all, 0);
}

std::vector<Access> AccessesOf(const ir::Function& function, const ir::Op& fusion) {
  const ir::Fusion& kernel = *fusion.As<ir::Fusion>();
  const bool is_matmul = kernel.skeleton == ir::Fusion::Skeleton::kMatmul;
  const absl::flat_hash_set<ir::ValueId> operands(fusion.operands.begin(), fusion.operands.end());
  const std::vector<ir::Op>& ops = fusion.regions[0].ops;
  std::vector<Access> accesses;
  for (size_t at = 0; at < ops.size(); ++at) {
    const ir::Compute& compute = *ops[at].As<ir::Compute>();
    const ir::Box ranges = Ranges(is_matmul ? compute.space : kernel.space);
    const std::vector<ir::Index> position = is_matmul ? compute.space.vars() : kernel.positions[at];
    ir::Index runs = 1;
    for (const ir::Interval& range : Ranges(compute.space)) runs = ir::Min(runs, range.count);

    for (const ir::Node& node : compute.body.nodes) {
      const auto* read = node.As<ir::Read>();
      if (read == nullptr || !operands.contains(ops[at].operands[read->operand])) continue;
      std::vector<ir::Index> indices = read->indices;
      for (ir::Index& index : indices) index = index.SubstituteAxes(position);
      accesses.push_back(
          AccessAt(function, ops[at].operands[read->operand], indices, ranges, runs));
    }
  }
  return accesses;
}

void Footprint::Add(const Access& access, const ir::Device& device) {
  const int64_t limit = access.limit.Evaluate(device);
  if (limit <= 0) return;
  Reads& reads = by_shape_[access.value];
  tdsl::Box box = backend::OnDevice(access.box, device);
  reads.limit += std::min(limit, Elements(box));
  reads.boxes.push_back(std::move(box));
}

void Footprint::Add(ir::ValueId value, tdsl::Box box) {
  Reads& reads = by_shape_[value];
  reads.limit += Elements(box);
  reads.boxes.push_back(std::move(box));
}

int64_t Footprint::Bytes(const ir::Function& function, const ir::Device& device) const {
  if (by_shape_.empty()) return 0;
  int64_t elements = 0;
  for (const auto& [value, reads] : by_shape_) {
    elements += std::min(reads.limit, UnionSize(reads.boxes));
  }
  const ir::TensorType& type = function.type(by_shape_.begin()->first);
  return std::min(elements * ir::SizeOf(type.dtype), BytesOn(type, device));
}

int64_t BytesOn(const ir::TensorType& type, const ir::Device& device) {
  int64_t bytes = ir::SizeOf(type.dtype);
  for (const ir::Dim& dim : type.shape) bytes *= dim.extent.Evaluate(device);
  return bytes;
}

}  // namespace tdsl::driver
