#include "backend/host/divergence.h"

#include <cstdint>
#include <utility>

#include "ir/regions.h"
#include "ir/symbols.h"

namespace tdsl::backend {
namespace {

using Axes = uint64_t;  // A bit for each mesh axis.

Axes SetOf(const ir::MeshAxes& axes) {
  Axes set = 0;
  for (int axis : axes) set |= Axes{1} << axis;
  return set;
}

// Follows along which axes each value may differ between devices.
class Tracer {
 public:
  Tracer(const ir::Mesh& mesh, const ir::Function& function) : varies_(function) {
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      for (const ir::MeshAxes& axes : function.inputs[i].sharding.dims) {
        for (int axis : axes)
          Add(function.parameters[i], mesh.axes[axis].size > 1 ? SetOf({axis}) : 0);
      }
    }
    while (std::exchange(changed_, false)) Trace(function.body, 0);
  }

  absl::flat_hash_map<const ir::Op*, Axes> paths;

 private:
  void Add(ir::ValueId value, Axes axes) {
    changed_ |= (axes & ~varies_[value]) != 0;
    varies_[value] |= axes;
  }

  Axes In(const ir::Index& index) {
    Axes axes = 0;
    index.ForEachVar([&](const ir::Var& var) {
      if (var.kind == ir::Var::Kind::kDevice) axes |= SetOf({var.id});
      if (var.kind == ir::Var::Kind::kSymbol) axes |= symbols_[var.id];
    });
    return axes;
  }

  void Trace(const ir::Block& block, Axes path) {
    for (const ir::Op& op : block.ops) {
      if (IsControl(op)) {
        TraceControl(op, path);
        continue;
      }
      Axes axes = 0;
      for (ir::ValueId operand : op.operands) axes |= varies_[operand];
      ir::Op copy = op;
      if (auto* exchange = copy.As<ir::Exchange>()) {
        axes &= ~SetOf(exchange->group);
        exchange->have.clear();
      }
      ChangeIndices(copy, [&](const ir::Index& index) { axes |= In(index); });
      if (const auto* call = op.As<ir::Collective>()) {
        using enum ir::Collective::Kind;
        const bool agrees = call->kind == kAllReduce || call->kind == kAllGather;
        axes = agrees ? axes & ~SetOf(call->group) : axes | SetOf(call->group);
      }
      if (const auto* define = op.As<ir::Define>()) symbols_[define->symbol.id] = axes;
      for (ir::ValueId result : op.results) Add(result, axes);
    }
  }

  void TraceControl(const ir::Op& op, Axes path) {
    const auto* loop = op.As<ir::Loop>();
    for (size_t i = 0; loop != nullptr && i < op.results.size(); ++i) {
      Add(op.regions[0].arguments[i], varies_[op.operands[i]] | varies_[op.regions[0].results[i]]);
      Add(op.results[i], varies_[op.regions[0].arguments[i]]);
    }
    const Axes own = loop == nullptr ? varies_[op.operands[0]]
                     : loop->counter ? In(loop->trips)
                                     : varies_[op.results[0]];
    paths[&op] = path | own;
    for (const ir::Block& region : op.regions) {
      Trace(region, path | own);
      for (size_t i = 0; i < op.results.size(); ++i)
        Add(op.results[i], own | varies_[region.results[i]]);
    }
  }

  ir::ValueMap<Axes> varies_;
  absl::flat_hash_map<int, Axes> symbols_;
  bool changed_ = true;
};

}  // namespace

absl::flat_hash_map<const ir::Op*, ir::MeshAxes> FindDivergence(const ir::Mesh& mesh,
                                                                const ir::Function& function) {
  absl::flat_hash_map<const ir::Op*, ir::MeshAxes> divergence;
  const Tracer tracer(mesh, function);
  for (const auto& [op, set] : tracer.paths) {
    ir::MeshAxes& axes = divergence[op];
    for (int axis : mesh.AllAxes()) {
      if ((set & SetOf({axis})) != 0) axes.push_back(axis);
    }
  }
  return divergence;
}

}  // namespace tdsl::backend
