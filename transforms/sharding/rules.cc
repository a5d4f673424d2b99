#include "transforms/sharding/rules.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"

namespace tdsl::transforms {
namespace {

using ir::MeshAxes;
using ir::ValueId;

// A guess for loops with no count, and a cap on the others' so that it never drowns the rest.
constexpr int64_t kManyTrips = 100;

void AddBlock(const ir::Function& function, const ir::Mesh& mesh, const ir::Block& block,
              double repeats, Rules& all) {
  for (ValueId argument : block.arguments) all.repeats[argument] = repeats;
  for (const ir::Op& op : block.ops) {
    for (ValueId result : op.results) all.repeats[result] = repeats;
    if (const auto* loop = op.As<ir::Loop>()) {
      const ir::Block& body = op.regions[0];
      for (int i = 0; i < op.results.size(); ++i) {
        all.rules.push_back(RuleForChoice(function, {{op.operands[i], body.results[i]}},
                                          {body.arguments[i], op.results[i]}));
      }
      const int64_t trips = loop->counter ? loop->trips.bound() : kManyTrips;
      AddBlock(function, mesh, body,
               repeats * static_cast<double>(std::clamp<int64_t>(trips, 1, kManyTrips)), all);
    } else if (op.As<ir::Branch>()) {
      for (const ir::Block& region : op.regions) AddBlock(function, mesh, region, repeats, all);
      for (int i = 0; i < op.results.size(); ++i) {
        all.rules.push_back(RuleForChoice(
            function, {{op.regions[0].results[i], op.regions[1].results[i]}}, {op.results[i]}));
      }
    } else if (!op.results.empty()) {
      all.rules.push_back(RuleFor(function, op, mesh));
    }
  }
}

void Unite(MeshAxes& axes, const MeshAxes& more) {
  for (int axis : more) {
    if (!absl::c_linear_search(axes, axis)) axes.push_back(axis);
  }
}

// Those along which the op itself acts differently from device to device.
MeshAxes OwnManualAxes(const ir::Op& op) {
  if (const auto* manual = op.As<ir::Manual>()) return manual->axes;
  if (const auto* collective = op.As<ir::Collective>()) return collective->group;
  if (const auto* exchange = op.As<ir::Exchange>()) return exchange->group;
  MeshAxes axes;
  if (const auto* compute = op.As<ir::Compute>()) {
    const auto collect = [&](const ir::Index& index) { CollectMeshAxes(index, axes); };
    for (const ir::Axis& axis : compute->space.axes) collect(axis.dim.extent);
    for (const ir::Node& node : compute->body.nodes) node.ForEachIndex(collect);
  }
  return axes;
}

// A value that differs between the devices along a mesh axis cannot also be split over it.
void MarkManualAxes(const ir::Function& function, std::vector<Rule>& rules) {
  for (Rule& rule : rules) {
    if (rule.op != nullptr) rule.manual = OwnManualAxes(*rule.op);
  }
  ir::ValueMap<MeshAxes> varies(function);
  for (bool changed = true; std::exchange(changed, false);) {
    for (Rule& rule : rules) {
      for (const Access& access : rule.accesses) Unite(rule.manual, varies[access.value]);
      MeshAxes passed = rule.manual;
      const auto* border = rule.op != nullptr ? rule.op->As<ir::Manual>() : nullptr;
      if (border != nullptr && !border->enters) {
        for (int axis : border->axes) passed.erase(absl::c_find(passed, axis));
      }
      for (ValueId result : rule.results)
        changed |= std::exchange(varies[result], passed) != passed;
    }
  }
}

}  // namespace

Rules RulesFor(const ir::Function& function, const ir::Mesh& mesh) {
  Rules all{.repeats = ir::ValueMap<double>(function, 1)};
  AddBlock(function, mesh, function.body, 1, all);
  MarkManualAxes(function, all.rules);
  return all;
}

}  // namespace tdsl::transforms
