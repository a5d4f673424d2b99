#include "transforms/sharding/assignment.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "ir/builder.h"
#include "transforms/sharding/rules.h"

namespace tdsl::transforms {

Assignment::Assignment(ir::Function& function, const ir::Mesh& mesh)
    : function_(function), mesh_(mesh), demands_(function), repeats_(function) {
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
  auto [rules, repeats] = RulesFor(function, mesh);
  repeats_ = std::move(repeats);
  choices_.reserve(rules.size());
  for (Rule& rule : rules) {
    for (ir::ValueId result : rule.results) function[result].sharding.reset();
    choices_.push_back({std::move(rule)});
  }
}

void Assignment::Count(ir::ValueId value, const Demand& demand, int change) {
  std::vector<SharedDemand>& all = demands_[value];
  auto same =
      absl::c_find_if(all, [&](const SharedDemand& other) { return other.first == demand; });
  if (same == all.end()) same = all.emplace(same, demand, 0);
  same->second += change;
  if (same->second == 0) all.erase(same);
}

bool Assignment::Allows(int op, int axis, const ir::MeshAxes& axes) const {
  return rule(op).may_split[axis] && absl::c_find_first_of(axes, rule(op).manual) == axes.end();
}

void Assignment::Set(int op, Split split) {
  auto& [rule, current, demands, work] = choices_[op];
  if (current == split && demands.size() == rule.accesses.size()) return;
  for (int i = 0; i < demands.size(); ++i) Count(rule.accesses[i].value, demands[i], -1);
  demands.clear();
  for (const Access& access : rule.accesses) {
    if (!function_[access.value].sharding) break;
    demands.push_back(DemandOf(function_, rule.space, access, split, mesh_));
    Count(access.value, demands.back(), +1);
  }
  work = WorkCost(function_, rule, split, demands, mesh_) * repeats_[rule.results[0]];

  ir::Sharding sharding{{split.begin(), split.begin() + rule.space.parallel}};
  for (int axis = rule.space.parallel; axis < split.size(); ++axis) {
    sharding.partial.insert(sharding.partial.end(), split[axis].begin(), split[axis].end());
  }
  absl::c_sort(sharding.partial);
  if (!sharding.partial.empty()) sharding.reducer = *rule.op->As<ir::Compute>()->reducer;
  const auto* border = rule.op != nullptr ? rule.op->As<ir::Manual>() : nullptr;
  for (int d = 0; border != nullptr && border->enters && d < split.size(); ++d) {
    if (!rule.may_split[d]) sharding.dims[d].clear();
  }
  for (ir::ValueId result : rule.results) {
    const int rank = function_.type(result).rank();
    function_[result].sharding =
        rank == rule.space.parallel ? sharding : ir::Sharding::Replicated(rank);
  }
  current = std::move(split);
}

Assignment::Cost Assignment::CostAround(std::span<const int> ops) const {
  Cost cost;
  std::vector<ir::ValueId> values;
  for (int op : ops) {
    const Choice& choice = choices_[op];
    for (int i = 0; i < choice.demands.size(); ++i) values.push_back(choice.rule.accesses[i].value);
    values.insert(values.end(), choice.rule.results.begin(), choice.rule.results.end());
    cost.rest += choice.work;
  }
  absl::c_sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  for (ir::ValueId value : values) {
    const auto& [type, name, held] = function_[value];
    double reduction = ReduceCost(type, *held, nullptr, mesh_);
    for (const auto& [demand, count] : demands_[value]) {
      cost.moves += MoveCost(type, *held, demand, mesh_) * repeats_[value];
      reduction = std::max(reduction, ReduceCost(type, *held, &demand, mesh_));
    }
    cost.rest += reduction * repeats_[value];
  }
  return cost;
}

}  // namespace tdsl::transforms
