#include "backend/kernel/plan.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "backend/kernel/axes.h"
#include "fmt/format.h"
#include "fmt/ranges.h"
#include "ir/builder.h"
#include "ir/spelling.h"

namespace tdsl::backend {
namespace {

using ir::Index;
using ir::NodeId;
using ir::ValueId;

// Inlines the ops of a fusion into one body. In it, a read has one index: an address in a tensor,
// or else the element of a reduction's total.
class Flattener {
 public:
  Flattener(const ir::Function& function, const ir::Op& fusion)
      : function_(function), fusion_(fusion), builder_(function) {
    plan_.skeleton = fusion.As<ir::Fusion>()->skeleton;
    plan_.space = fusion.As<ir::Fusion>()->space;
  }

  Plan Run() && {
    for (ValueId operand : fusion_.operands) AddTensor(operand, false);
    const std::vector<ir::Op>& ops = fusion_.regions[0].ops;
    for (int i = 0; i < ops.size(); ++i) AddOp(ops[i], fusion_.As<ir::Fusion>()->positions[i]);

    // Whatever refers to a node goes through Finish, which renumbers them.
    std::vector<NodeId*> references;
    references.reserve(names_.size() + plan_.stores.size() + plan_.reductions.size());
    for (auto& [id, name] : names_) references.push_back(&id);
    for (Plan::Store& store : plan_.stores) references.push_back(&store.value);
    for (Plan::Reduction& reduction : plan_.reductions) {
      for (NodeId& input : reduction.inputs) references.push_back(&input);
    }
    std::vector<NodeId> roots;
    roots.reserve(references.size());
    for (const NodeId* reference : references) roots.push_back(*reference);
    const ir::Body body = builder_.Finish(roots);
    for (int i = 0; i < references.size(); ++i) *references[i] = body.yields[i];

    for (const ir::Node& node : body.nodes) plan_.steps.push_back(ToStep(node));
    for (const auto& [id, name] : names_) plan_.steps[id].name = name;
    return std::move(plan_);
  }

 private:
  int AddTensor(ValueId value, bool written) {
    plan_.tensors.push_back({value, function_.type(value).dtype, written});
    return static_cast<int>(plan_.tensors.size()) - 1;
  }

  NodeId Element(ValueId value, const std::vector<Index>& indices) {
    if (const auto found = computed_.find(value); found != computed_.end()) return found->second;
    const auto tensor =
        static_cast<int>(absl::c_find(fusion_.operands, value) - fusion_.operands.begin());
    const ir::TensorType& type = function_.type(value);
    return builder_.Add({type.dtype, ir::Read{tensor, {type.Offset(indices)}}});
  }

  void AddOp(const ir::Op& op, const std::vector<Index>& position) {
    std::vector<NodeId> yields = builder_.Inline(
        op, position,
        [&](ValueId value, const ir::Read& read) { return Element(value, read.indices); });
    if (const std::optional<ir::Reducer> reducer = op.As<ir::Compute>()->reducer) {
      plan_.reductions.push_back({*reducer});
      const int operand = -static_cast<int>(plan_.reductions.size());
      for (int i = 0; i < yields.size(); ++i) {
        const ir::DType dtype = AccumulatorFor(builder_.node(yields[i]).dtype);
        plan_.reductions.back().inputs.push_back(builder_.Cast(yields[i], dtype));
        yields[i] = builder_.Add({dtype, ir::Read{operand, {i}}});
      }
    }
    for (int i = 0; i < yields.size(); ++i) {
      const ValueId result = op.results[i];
      const auto& [type, name, sharding] = function_[result];
      const NodeId id = computed_[result] = builder_.Cast(yields[i], type.dtype);
      if (!name.empty()) names_.emplace_back(id, name);
      if (absl::c_linear_search(fusion_.results, result)) {
        plan_.stores.push_back({{AddTensor(result, true), type.Offset(position)}, id});
      }
    }
  }

  static Plan::Step ToStep(const ir::Node& node) {
    Plan::Step step{node.dtype};
    std::visit(
        [&]<typename T>(const T& what) {
          if constexpr (!std::is_same_v<T, ir::Read>) {
            step.what = what;
          } else if (what.operand >= 0) {
            step.what = Plan::Access{what.operand, what.indices[0]};
          } else {
            step.what =
                Plan::Total{-what.operand - 1, static_cast<int>(what.indices[0].constant())};
          }
        },
        node.what);
    return step;
  }

  const ir::Function& function_;
  const ir::Op& fusion_;
  ir::ComputeBuilder builder_;
  Plan plan_;
  absl::flat_hash_map<ValueId, NodeId> computed_;
  std::vector<std::pair<NodeId, std::string>> names_;
};

void AssignStages(Plan& plan) {
  for (Plan::Step& step : plan.steps) {
    if (const auto* index = step.As<Index>()) step.inner = plan.IsInner(*index);
    if (const auto* load = step.As<Plan::Access>()) step.inner = plan.IsInner(load->address);
    if (const auto* total = step.As<Plan::Total>()) {
      Plan::Reduction& reduction = plan.reductions[total->reduction];
      for (NodeId input : reduction.inputs) {
        reduction.stage = std::max(reduction.stage, plan.steps[input].stage);
      }
      if (reduction.inputs.size() == 1) reduction.name = std::exchange(step.name, "");
      step.stage = reduction.stage + 1;
    }
    if (const auto* apply = step.As<ir::Apply>()) {
      for (NodeId arg : apply->args) {
        step.inner |= plan.steps[arg].inner;
        step.stage = std::max(step.stage, plan.steps[arg].stage);
      }
    }
  }
}

}  // namespace

int Plan::stages() const {
  int last = 0;
  for (const Reduction& reduction : reductions) last = std::max(last, reduction.stage + 1);
  return last + 1;
}

bool Plan::IsInner(const Index& index) const {
  bool found = false;
  index.ForEachVar([&](const ir::Var& var) {
    found |= var.kind == ir::Var::Kind::kAxis && var.id >= space.parallel && var.id < space.size();
  });
  return found;
}

std::vector<Plan::Access> Plan::Accesses() const {
  std::vector<Access> all;
  for (const Step& step : steps) {
    if (const auto* load = step.As<Access>()) all.push_back(*load);
  }
  for (const Store& store : stores) all.push_back(store.access);
  return all;
}

Plan PlanKernel(const ir::Function& function, const ir::Op& fusion) {
  Plan plan = Flattener(function, fusion).Run();
  ArrangeAxes(function, plan);
  AssignStages(plan);
  return plan;
}

std::string Fingerprint(const Plan& plan, const ir::Mesh& mesh) {
  std::vector<std::string> axes;
  axes.reserve(plan.space.size());
  for (int axis = 0; axis < plan.space.size(); ++axis) axes.push_back(fmt::format("i{}", axis));
  const auto spell = [&](const Index& index) { return Print(index, mesh, axes); };

  std::string text = fmt::format("{} {}", Name(plan.skeleton), plan.space.parallel);
  const auto out = std::back_inserter(text);
  for (const ir::Axis& axis : plan.space.axes) fmt::format_to(out, " [{}]", spell(axis.dim.extent));
  for (const Plan::Tensor& tensor : plan.tensors) fmt::format_to(out, " {}", Name(tensor.dtype));
  for (const Plan::Step& step : plan.steps) {
    fmt::format_to(out, "; {} {} ", Name(step.dtype), step.what.index());
    if (const auto* constant = step.As<ir::Scalar>())
      text += std::to_string(constant->as_unsigned());
    if (const auto* index = step.As<Index>()) text += spell(*index);
    if (const auto* load = step.As<Plan::Access>()) {
      fmt::format_to(out, "{}[{}]", load->tensor, spell(load->address));
    }
    if (const auto* total = step.As<Plan::Total>()) {
      fmt::format_to(out, "{}.{}", total->reduction, total->element);
    }
    if (const auto* apply = step.As<ir::Apply>()) {
      fmt::format_to(out, "{}{}", Info(apply->op).name, apply->args);
    }
  }
  for (const Plan::Reduction& reduction : plan.reductions) {
    fmt::format_to(out, "; {}{}", Name(reduction.reducer), reduction.inputs);
  }
  for (const auto& [access, value] : plan.stores) {
    fmt::format_to(out, "; {}[{}] = {}", access.tensor, spell(access.address), value);
  }
  return text;
}

}  // namespace tdsl::backend
