#include "transforms/sharding/conflicts.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/container/btree_map.h"

namespace tdsl::transforms {
namespace {

using ir::MeshAxes;

constexpr int kMaxOptions = 8;
constexpr double kMinSaving = 0.01;  // Of the moves, so that rounding never decides.

// A dimension that runs through several ops, such as the heads of attention: one axis of each.
struct Thread {
  std::vector<int> ops;
  std::vector<int> axes;
};

// An op's axes are joined to those of its operands' definitions, or of other users of a parameter.
std::vector<Thread> FindThreads(const Assignment& assignment) {
  const ir::Function& function = assignment.function();
  std::vector<int> parents;
  const auto add_nodes = [&](int count) {
    const int first = static_cast<int>(parents.size());
    parents.resize(first + count);
    std::iota(parents.begin() + first, parents.end(), first);
    return first;
  };
  const auto root = [&](int node) {
    while (parents[node] != node) node = parents[node] = parents[parents[node]];
    return node;
  };

  ir::ValueMap<int> first_dim(function);
  for (ir::ValueId value : function.parameters)
    first_dim[value] = add_nodes(function.type(value).rank());
  std::vector<int> first_axes;
  for (int op = 0; op < assignment.size(); ++op) {
    const Rule& rule = assignment.rule(op);
    first_axes.push_back(add_nodes(rule.space.size()));
    for (ir::ValueId result : rule.results) {
      const int rank = function.type(result).rank();
      first_dim[result] = rank == rule.space.parallel ? first_axes[op] : add_nodes(rank);
    }
  }
  for (int op = 0; op < assignment.size(); ++op) {
    const int first_axis = first_axes[op];
    for (const Access& access : assignment.rule(op).accesses) {
      for (int d = 0; d < access.indices.size(); ++d) {
        if (const std::optional<int> axis = LeadingAxis(access.indices[d])) {
          const int other = root(first_dim[access.value] + d);
          parents[root(first_axis + *axis)] = other;
        }
      }
    }
  }

  absl::btree_map<int, Thread> by_root;
  for (int op = 0; op < assignment.size(); ++op) {
    const Rule& rule = assignment.rule(op);
    for (int axis = 0; axis < rule.space.size(); ++axis) {
      if (!rule.may_split[axis]) continue;
      Thread& thread = by_root[root(first_axes[op] + axis)];
      if (!thread.ops.empty() && thread.ops.back() == op) continue;
      thread.ops.push_back(op);
      thread.axes.push_back(axis);
    }
  }
  std::vector<Thread> threads;
  for (auto& [node, thread] : by_root) threads.push_back(std::move(thread));
  return threads;
}

// No mesh axes, or any that the thread's ops now spend on one of their axes.
std::vector<MeshAxes> Options(const std::vector<Split>& splits) {
  std::vector<MeshAxes> options = {{}};
  for (const Split& split : splits) {
    for (const MeshAxes& axes : split) {
      if (options.size() < kMaxOptions && !absl::c_linear_search(options, axes))
        options.push_back(axes);
    }
  }
  return options;
}

Split Reassigned(Split split, int axis, const MeshAxes& option) {
  for (MeshAxes& axes : split) {
    const auto is_taken = [&](int mesh_axis) { return absl::c_linear_search(option, mesh_axis); };
    axes.erase(std::remove_if(axes.begin(), axes.end(), is_taken), axes.end());
  }
  split[axis] = option;
  return split;
}

bool Improve(Assignment& assignment, const Thread& thread) {
  const Assignment::Cost before = assignment.CostAround(thread.ops);
  if (before.moves == 0) return false;
  std::vector<Split> original;
  original.reserve(thread.ops.size());
  for (int op : thread.ops) original.push_back(*assignment.split(op));
  const auto apply = [&](const MeshAxes* option) {
    for (int i = 0; i < original.size(); ++i) {
      const bool changes =
          option != nullptr && assignment.Allows(thread.ops[i], thread.axes[i], *option);
      assignment.Set(thread.ops[i],
                     changes ? Reassigned(original[i], thread.axes[i], *option) : original[i]);
    }
  };

  const std::vector<MeshAxes> options = Options(original);
  const MeshAxes* best = nullptr;
  double lowest = before.total() - before.moves * kMinSaving;
  for (const MeshAxes& option : options) {
    apply(&option);
    const Assignment::Cost after = assignment.CostAround(thread.ops);
    if (after.total() < lowest && after.moves < before.moves) {
      best = &option;
      lowest = after.total();
    }
  }
  apply(best);
  return best != nullptr;
}

}  // namespace

bool ResolveConflicts(Assignment& assignment) {
  bool changed = false;
  for (const Thread& thread : FindThreads(assignment)) changed |= Improve(assignment, thread);
  return changed;
}

}  // namespace tdsl::transforms
