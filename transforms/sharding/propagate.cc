// Chooses how every op is split, and so how every value lies on the mesh.
//
//   x: [B@data, D], w: [D@model, F]         y[i @data, j] = sum over k @model
//   y[i, j] = sum(x[i, k] * w[k, j])   =>   y: [B@data, F], a partial sum over model
//
// An op's neighbours suggest splits for its axes: its operands by how they lie, and its users by
// what they read. Of the ways to follow them it takes the cheapest. Sweeps run forward and backward
// until nothing changes.

#include <limits>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "ir/builder.h"
#include "transforms/passes.h"
#include "transforms/sharding/cost.h"
#include "transforms/sharding/partials.h"
#include "transforms/sharding/rule.h"

namespace tdsl::transforms {
namespace {

using ir::MeshAxes;
using ir::ValueId;

constexpr int kMaxSweeps = 8;
constexpr int kMaxCandidates = 256;
// The estimates are rough, so an op gives up devices that its annotations offer only for a clear
// gain.
constexpr double kGainNeededToRepeatWork = 2;

// Every way to give each axis one of its `options`, or nothing, using no mesh axis twice.
std::vector<Split> Combinations(const std::vector<std::vector<MeshAxes>>& options) {
  std::vector<Split> splits = {Split(options.size())};
  for (int axis = 0; axis < options.size(); ++axis) {
    for (int i = static_cast<int>(splits.size()) - 1; i >= 0; --i) {
      for (const MeshAxes& option : options[axis]) {
        const bool is_free = absl::c_all_of(splits[i], [&](const MeshAxes& taken) {
          return absl::c_find_first_of(taken, option) == taken.end();
        });
        if (!is_free || splits.size() >= kMaxCandidates) continue;
        splits.push_back(splits[i]);
        splits.back()[axis] = option;
      }
    }
  }
  return splits;
}

class Propagation {
 public:
  Propagation(ir::Function& function, const ir::Mesh& mesh)
      : function_(function), mesh_(mesh), demands_(function), neighbours_(function) {}

  void Run() {
    SeedFromSignature();
    for (const ir::Op& op : function_.body.ops) {
      const int number = static_cast<int>(choices_.size());
      choices_.push_back({RuleFor(function_, op)});
      for (const auto* values : {&op.operands, &op.results}) {
        for (ValueId value : *values) neighbours_[value].push_back(number);
      }
    }
    const int count = static_cast<int>(choices_.size());
    for (int sweep = 0; sweep < kMaxSweeps; ++sweep) {
      for (int i = 0; i < count; ++i) Visit(sweep % 2 == 0 ? i : count - 1 - i);
      if (mesh_.Size() == 1) break;
    }
    for (int i = 0; i < count; ++i) {
      auto* compute = function_.body.ops[i].As<ir::Compute>();
      for (int axis = 0; compute != nullptr && axis < compute->space.size(); ++axis) {
        compute->space.axes[axis].split = (*choices_[i].split)[axis];
      }
    }
  }

 private:
  struct Choice {
    Rule rule;
    std::optional<Split> split;
    std::vector<Demand> demands;  // For each access.
    bool stale = true;            // Whether a neighbour has changed since it was made.
  };

  // A demand, and how many reads make it. They share one transfer.
  using SharedDemand = std::pair<Demand, int>;

  void SeedFromSignature() {
    for (int i = 0; i < function_.inputs.size(); ++i) {
      function_[function_.parameters[i]].sharding =
          WithoutUnitAxes(function_.inputs[i].sharding, mesh_);
    }
    for (int i = 0; i < function_.outputs.size(); ++i) {
      const ir::Port& port = function_.outputs[i];
      const ir::Space space = ir::ComputeBuilder(function_, port.type.shape).space();
      const Access whole{function_.body.results[i], space.vars()};
      const Split split = WithoutUnitAxes(port.sharding, mesh_).dims;
      Count(whole.value, DemandOf(function_, space, whole, split, mesh_), +1);
    }
  }

  void Count(ValueId value, const Demand& demand, int change) {
    std::vector<SharedDemand>& all = demands_[value];
    auto same = absl::c_find_if(all, [&](const SharedDemand& d) { return d.first == demand; });
    if (same == all.end()) same = all.emplace(same, demand, 0);
    same->second += change;
    if (same->second == 0) all.erase(same);
  }

  void CountAll(const Choice& choice, int change) {
    for (int i = 0; i < choice.demands.size(); ++i) {
      Count(choice.rule.accesses[i].value, choice.demands[i], change);
    }
  }

  std::vector<Split> Candidates(const ir::Op& op, const Rule& rule) const {
    if (const auto* pin = op.As<ir::Reshard>()) return {WithoutUnitAxes(pin->sharding, mesh_).dims};
    std::vector<std::vector<MeshAxes>> options(rule.space.size());
    const auto suggest = [&](std::optional<int> axis, MeshAxes axes) {
      for (; axis && rule.may_split[*axis] && !axes.empty(); axes.pop_back()) {
        if (!absl::c_linear_search(options[*axis], axes)) options[*axis].push_back(axes);
      }
    };
    for (const Access& access : rule.accesses) {
      for (int d = 0; d < access.indices.size(); ++d) {
        suggest(LeadingAxis(access.indices[d]), function_[access.value].sharding->dims[d]);
      }
    }
    for (ValueId result : op.results) {
      for (const auto& [demand, count] : demands_[result]) {
        for (int d = 0; d < demand.axes.size(); ++d) suggest(d, demand.axes[d]);
      }
    }
    return Combinations(options);
  }

  static ir::Sharding ResultSharding(const ir::Op& op, const Rule& rule, const Split& split) {
    ir::Sharding sharding{{split.begin(), split.begin() + rule.space.parallel}};
    for (int axis = rule.space.parallel; axis < split.size(); ++axis) {
      sharding.partial.insert(sharding.partial.end(), split[axis].begin(), split[axis].end());
    }
    absl::c_sort(sharding.partial);
    if (!sharding.partial.empty()) sharding.reducer = *op.As<ir::Compute>()->reducer;
    return sharding;
  }

  std::vector<Demand> Demands(const Rule& rule, const Split& split) const {
    std::vector<Demand> demands;
    for (const Access& access : rule.accesses) {
      demands.push_back(DemandOf(function_, rule.space, access, split, mesh_));
    }
    return demands;
  }

  // What the op adds to the cost of the function, whose demands must not include its own.
  double Cost(const ir::Op& op, const Rule& rule, const Split& split) const {
    const std::vector<Demand> demands = Demands(rule, split);
    double cost = WorkCost(function_, op, rule, split, demands, mesh_);
    for (int i = 0; i < demands.size(); ++i) {
      const ValueId value = rule.accesses[i].value;
      const auto is_same = [&](const SharedDemand& other) { return other.first == demands[i]; };
      if (absl::c_any_of(demands_[value], is_same)) continue;
      const auto& [type, name, held] = function_[value];
      cost +=
          MoveCost(type, *held, demands[i], mesh_) + ReduceCost(type, *held, &demands[i], mesh_);
    }
    const ir::Sharding held = ResultSharding(op, rule, split);
    for (ValueId result : op.results) {
      const ir::TensorType& type = function_.type(result);
      double reduction = ReduceCost(type, held, nullptr, mesh_);
      for (const auto& [demand, count] : demands_[result]) {
        cost += MoveCost(type, held, demand, mesh_);
        reduction = std::max(reduction, ReduceCost(type, held, &demand, mesh_));
      }
      cost += reduction;
    }
    return cost;
  }

  int64_t Devices(const Split& split) const {
    int64_t devices = 1;
    for (const MeshAxes& axes : split) devices *= mesh_.Size(axes);
    return devices;
  }

  Split Cheapest(const ir::Op& op, const Choice& choice) const {
    std::vector<Split> candidates = Candidates(op, choice.rule);
    if (choice.split) {  // First, so that it wins ties.
      std::erase(candidates, *choice.split);
      candidates.insert(candidates.begin(), *choice.split);
    }
    const Split* best = &candidates.front();
    double lowest = std::numeric_limits<double>::infinity();
    for (int i = 0; candidates.size() > 1 && i < candidates.size(); ++i) {
      const bool repeats_work = choice.split && Devices(candidates[i]) < Devices(*choice.split);
      const double cost =
          Cost(op, choice.rule, candidates[i]) * (repeats_work ? kGainNeededToRepeatWork : 1);
      if (cost < lowest) {
        best = &candidates[i];
        lowest = cost;
      }
    }
    return *best;
  }

  void Visit(int number) {
    Choice& choice = choices_[number];
    if (!choice.stale) return;
    const ir::Op& op = function_.body.ops[number];
    CountAll(choice, -1);
    Split split = Cheapest(op, choice);
    if (split != choice.split) {
      choice.demands = Demands(choice.rule, split);
      for (ValueId result : op.results) {
        function_[result].sharding = ResultSharding(op, choice.rule, split);
        for (int user : neighbours_[result]) choices_[user].stale = true;
      }
      // A value's first neighbour is the op that defines it, if any does.
      for (ValueId operand : op.operands) choices_[neighbours_[operand].front()].stale = true;
      choice.split = std::move(split);
    }
    CountAll(choice, +1);
    choice.stale = false;
  }

  ir::Function& function_;
  const ir::Mesh& mesh_;
  std::vector<Choice> choices_;  // For each op.
  ir::ValueMap<std::vector<SharedDemand>> demands_;
  ir::ValueMap<std::vector<int>> neighbours_;  // The ops that define or use each value.
};

}  // namespace

void Propagate(ir::Module& module) {
  for (ir::Function& function : module.functions) {
    Propagation(function, module.mesh).Run();
    DeferReductions(function);
  }
}

}  // namespace tdsl::transforms
