#include "backend/memory/plan.h"

#include <algorithm>
#include <utility>

#include "backend/memory/arena.h"
#include "backend/memory/staging.h"

namespace tdsl::backend {
namespace {

constexpr int kTensorAlignment = 16;

// Where in its result a collective may find its operand, if anywhere.
std::optional<ir::Index> InPlaceOffset(const ir::Mesh& mesh, const ir::Collective& collective,
                                       const ir::TensorType& operand) {
  if (collective.kind == ir::Collective::Kind::kAllReduce) return 0;
  // Not reduce-scatter: the small result would keep its large operand alive.
  if (collective.kind != ir::Collective::Kind::kAllGather) return std::nullopt;
  const ir::Index row = operand.Elements();
  if (row.KnownDivisor() * ir::SizeOf(operand.dtype) % kTensorAlignment != 0) return std::nullopt;
  return mesh.Position(collective.group) * row;
}

class Planner {
 public:
  Planner(const ir::Mesh& mesh, const ir::Function& function)
      : mesh_(mesh),
        function_(function),
        ops_(function.body.ops),
        source_(function),
        last_use_(function, -1),
        plan_{.places = ir::ValueMap<Place>(function)} {}

  MemoryPlan Plan() && {
    TraceUses();
    for (ir::ValueId parameter : function_.parameters) AddBuffer(Buffer::Kind::kInput, parameter);
    for (ir::ValueId result : function_.body.results) AddBuffer(Buffer::Kind::kOutput, result);
    plan_.staging.resize(ops_.size());
    // Backwards, so that a collective's result has its place when its operand asks to share it.
    for (int at = static_cast<int>(ops_.size()) - 1; at >= 0; --at) {
      if (!ops_[at].As<ir::Reshape>()) PlaceResults(at);
    }
    for (const ir::Op& op : ops_) {
      if (op.As<ir::Reshape>()) plan_.places[op.results[0]] = plan_.places[op.operands[0]];
    }
    plan_.arena_bytes = AssignOffsets(plan_.buffers);
    return std::move(plan_);
  }

 private:
  void TraceUses() {
    for (ir::ValueId parameter : function_.parameters) source_[parameter] = parameter;
    for (int at = 0; at < ops_.size(); ++at) {
      const ir::Op& op = ops_[at];
      if (op.As<ir::Reshape>()) {
        source_[op.results[0]] = source_[op.operands[0]];
        continue;
      }
      for (ir::ValueId operand : op.operands) last_use_[source_[operand]] = at;
      for (ir::ValueId result : op.results) {
        source_[result] = result;
        last_use_[result] = at;
      }
    }
  }

  void AddBuffer(Buffer::Kind kind, ir::ValueId value) {
    plan_.places[source_[value]].buffer = static_cast<int>(plan_.buffers.size());
    plan_.buffers.push_back({.kind = kind,
                             .value = value,
                             .bytes = function_.type(value).MaxBytes(),
                             .last = last_use_[source_[value]]});
  }

  bool IsPlaced(ir::ValueId value) const { return plan_.places[value].buffer >= 0; }

  void PlaceResults(int at) {
    const ir::Op& op = ops_[at];
    for (ir::ValueId result : op.results) {
      if (!IsPlaced(result)) AddBuffer(Buffer::Kind::kTemporary, result);
      plan_.buffers[plan_.places[result].buffer].first = at;
    }
    if (const auto* collective = op.As<ir::Collective>()) {
      const ir::ValueId operand = source_[op.operands[0]];
      if (IsPlaced(operand) || last_use_[operand] != at) return;
      if (const auto offset = InPlaceOffset(mesh_, *collective, function_.type(op.operands[0]))) {
        const Place& result = plan_.places[op.results[0]];
        plan_.places[operand] = {result.buffer, result.offset + *offset};
      }
    } else if (const auto* exchange = op.As<ir::Exchange>()) {
      const int64_t bytes =
          BoundsOf(mesh_, *exchange).staged * ir::SizeOf(function_.type(op.results[0]).dtype);
      if (bytes == 0) return;
      plan_.staging[at] = static_cast<int>(plan_.buffers.size());
      plan_.buffers.push_back(
          {.kind = Buffer::Kind::kTemporary, .bytes = bytes, .first = at, .last = at});
    }
  }

  const ir::Mesh& mesh_;
  const ir::Function& function_;
  const std::vector<ir::Op>& ops_;
  ir::ValueMap<ir::ValueId> source_;  // The value that it is a reshape of, or itself.
  ir::ValueMap<int> last_use_;        // Of a source, through any reshape.
  MemoryPlan plan_;
};

}  // namespace

MemoryPlan PlanMemory(const ir::Mesh& mesh, const ir::Function& function) {
  return Planner(mesh, function).Plan();
}

}  // namespace tdsl::backend
