#include "transforms/sharding/assignment.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "ir/builder.h"

namespace tdsl::transforms {

Assignment::Assignment(ir::Function& function, const ir::Mesh& mesh)
    : function_(function), mesh_(mesh), demands_(function) {
  for (int i = 0; i < function.inputs.size(); ++i) {
    function[function.parameters[i]].sharding = WithoutUnitAxes(function.inputs[i].sharding, mesh);
  }
  for (int i = 0; i < function.outputs.size(); ++i) {
    const ir::Port& port = function.outputs[i];
    const ir::Space space = ir::ComputeBuilder(function, port.type.shape).space();
    const Access whole{function.body.results[i], space.vars()};
    const Split split = WithoutUnitAxes(port.sharding, mesh).dims;
    Count(whole.value, DemandOf(function, space, whole, split, mesh), +1);
  }
  choices_.reserve(function.body.ops.size());
  for (const ir::Op& op : function.body.ops) choices_.push_back({RuleFor(function, op)});
}

void Assignment::Count(ir::ValueId value, const Demand& demand, int change) {
  std::vector<SharedDemand>& all = demands_[value];
  auto same =
      absl::c_find_if(all, [&](const SharedDemand& other) { return other.first == demand; });
  if (same == all.end()) same = all.emplace(same, demand, 0);
  same->second += change;
  if (same->second == 0) all.erase(same);
}

void Assignment::Set(int op, Split split) {
  auto& [rule, current, demands, work] = choices_[op];
  if (current == split) return;
  for (int i = 0; i < demands.size(); ++i) Count(rule.accesses[i].value, demands[i], -1);
  demands.clear();
  for (const Access& access : rule.accesses) {
    demands.push_back(DemandOf(function_, rule.space, access, split, mesh_));
    Count(access.value, demands.back(), +1);
  }
  const ir::Op& definition = function_.body.ops[op];
  work = WorkCost(function_, definition, rule, split, demands, mesh_);

  ir::Sharding sharding{{split.begin(), split.begin() + rule.space.parallel}};
  for (int axis = rule.space.parallel; axis < split.size(); ++axis) {
    sharding.partial.insert(sharding.partial.end(), split[axis].begin(), split[axis].end());
  }
  absl::c_sort(sharding.partial);
  if (!sharding.partial.empty()) sharding.reducer = *definition.As<ir::Compute>()->reducer;
  for (ir::ValueId result : definition.results) function_[result].sharding = sharding;
  current = std::move(split);
}

Assignment::Cost Assignment::CostAround(std::span<const int> ops) const {
  Cost cost;
  std::vector<ir::ValueId> values;
  for (int op : ops) {
    const ir::Op& definition = function_.body.ops[op];
    values.insert(values.end(), definition.operands.begin(), definition.operands.end());
    values.insert(values.end(), definition.results.begin(), definition.results.end());
    cost.rest += choices_[op].work;
  }
  absl::c_sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  for (ir::ValueId value : values) {
    const auto& [type, name, held] = function_[value];
    double reduction = ReduceCost(type, *held, nullptr, mesh_);
    for (const auto& [demand, count] : demands_[value]) {
      cost.moves += MoveCost(type, *held, demand, mesh_);
      reduction = std::max(reduction, ReduceCost(type, *held, &demand, mesh_));
    }
    cost.rest += reduction;
  }
  return cost;
}

}  // namespace tdsl::transforms
