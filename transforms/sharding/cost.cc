#include "transforms/sharding/cost.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "ir/box.h"
#include "ir/symbols.h"

namespace tdsl::transforms {
namespace {

// An H100 sends 450 GB/s, moves 3.35 TB/s in memory, and multiplies and adds about 400 T times a
// second in 16 bits and 30 T times in wider types.
constexpr double kMemoryBytesPerByteSent = 7;
constexpr double kNarrowProductsPerByteSent = 900;
constexpr double kWideProductsPerByteSent = 65;
// Far below a real collective's latency: it only breaks ties, so that the plan for a small program
// is the plan for the same program at scale.
constexpr double kCostOfACollective = 64;

constexpr int kFirst = 0;
constexpr int kLast = 1;

Demand::Run ShardOn(int device, int64_t size, const ir::MeshAxes& axes, const ir::Mesh& mesh) {
  const int64_t parts = mesh.Size(axes);
  const int64_t chunk = ir::DivideUp(size, parts);
  const int64_t begin = device == kFirst ? 0 : chunk * (parts - 1);
  return {begin, std::clamp<int64_t>(size - begin, 0, chunk), 1};
}

bool OneExtendsTheOther(const ir::MeshAxes& a, const ir::MeshAxes& b) {
  const auto [in_a, in_b] = absl::c_mismatch(a, b);
  return in_a == a.end() || in_b == b.end();
}

double Overlap(const Demand::Run& need, const Demand::Run& have) {
  const int64_t span = std::min(need.begin + need.count * need.step, have.begin + have.count) -
                       std::max(need.begin, have.begin);
  return static_cast<double>(ir::DivideUp(std::max<int64_t>(span, 0), need.step));
}

// With the largest sizes, and inside a `manual` function on the first device.
ir::Index Typical(const ir::Index& index) {
  if (!index.Uses(ir::Var::Kind::kDevice)) return AtLargest(index);
  return AtLargest(index).Substitute([](const ir::Var& var) {
    return var.kind == ir::Var::Kind::kDevice ? ir::Index(0) : ir::Index(var);
  });
}

double Elements(const std::vector<Demand::Run>& runs) {
  double elements = 1;
  for (const Demand::Run& run : runs) elements *= static_cast<double>(run.count);
  return elements;
}

}  // namespace

Demand DemandOf(const ir::Function& function, const ir::Space& space, const Access& access,
                const Split& split, const ir::Mesh& mesh) {
  const ir::Shape& shape = function.type(access.value).shape;
  Demand demand{SplitOfIndices(access.indices, split)};
  for (int device : {kFirst, kLast}) {
    ir::Box points;
    for (int axis = 0; axis < space.size(); ++axis) {
      const Demand::Run run = ShardOn(device, space.extent(axis).bound(), split[axis], mesh);
      points.push_back({run.begin, run.count});
    }
    for (int d = 0; d < shape.size(); ++d) {
      const auto [begin, count, step] =
          ReachWithin(Typical(access.indices[d]), space, points, shape[d].extent.bound());
      demand.runs[device].push_back({begin.constant(), count.constant(), step});
    }
  }
  return demand;
}

double MoveCost(const ir::TensorType& type, const ir::Sharding& held, const Demand& demand,
                const ir::Mesh& mesh) {
  double lacking = 0;
  for (int device : {kFirst, kLast}) {
    double owned = 1;
    for (int d = 0; d < type.rank(); ++d) {
      // Split over unrelated mesh axes, some device owns none of what it needs.
      if (!OneExtendsTheOther(held.dims[d], demand.axes[d])) owned = 0;
      owned *= Overlap(demand.runs[device][d],
                       ShardOn(device, type.shape[d].extent.bound(), held.dims[d], mesh));
    }
    lacking = std::max(lacking, Elements(demand.runs[device]) - owned);
  }
  return lacking > 0 ? lacking * SizeOf(type.dtype) + kCostOfACollective : 0;
}

double ReduceCost(const ir::TensorType& type, const ir::Sharding& held, const Demand* demand,
                  const ir::Mesh& mesh) {
  if (held.partial.empty()) return 0;
  double bytes = SizeOf(type.dtype);
  bool scattered = demand == nullptr;
  for (int d = 0; d < type.rank(); ++d) {
    bytes *= static_cast<double>(
        ShardOn(kFirst, type.shape[d].extent.bound(), held.dims[d], mesh).count);
    scattered =
        scattered || absl::c_find_first_of(demand->axes[d], held.partial) != demand->axes[d].end();
  }
  const auto n = static_cast<double>(mesh.Size(held.partial));
  return (scattered ? 1 : 2) * (n - 1) / n * bytes + kCostOfACollective;
}

double WorkCost(const ir::Function& function, const Rule& rule, const Split& split,
                const std::vector<Demand>& demands, const ir::Mesh& mesh) {
  double points = 1;
  double written = 1;
  for (int axis = 0; axis < rule.space.size(); ++axis) {
    points *= static_cast<double>(
        ShardOn(kFirst, rule.space.extent(axis).bound(), split[axis], mesh).count);
    if (axis < rule.space.parallel) written = points;
  }
  double bytes = written * SizeOf(function.type(rule.results[0]).dtype);
  bool narrow = true;
  for (int i = 0; i < demands.size(); ++i) {
    const int size = SizeOf(function.type(rule.accesses[i].value).dtype);
    bytes += Elements(demands[i].runs[kFirst]) * size;
    narrow = narrow && size <= 2;
  }
  return bytes / kMemoryBytesPerByteSent +
         points / (narrow ? kNarrowProductsPerByteSent : kWideProductsPerByteSent);
}

}  // namespace tdsl::transforms
