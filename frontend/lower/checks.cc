#include "frontend/lower/checks.h"

#include <iterator>
#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_replace.h"
#include "frontend/lower/sizes.h"
#include "ir/bounds.h"

namespace tdsl::frontend {

using ir::DType;
using ir::Index;
using ir::Var;

bool IsProved(const Session& session, const Index& guard, const ir::Space& space) {
  if (ir::IsNeverNegative(guard, space)) return true;
  // A counter is like an axis of a larger space. The innermost has the highest number.
  const Index lowest = ir::Lowest(guard, space);
  std::optional<Var> counter;
  lowest.ForEachVar([&](const Var& var) {
    if (var.kind == Var::Kind::kSymbol && session.trips.contains(var.id) && var > counter) {
      counter = var;
    }
  });
  if (!counter) return false;
  ir::Space larger = space;
  larger.axes.push_back({{session.trips.at(counter->id)}});
  const Index axis = larger.var(space.size());
  return IsProved(session, lowest.Substitute([&](const Var& var) {
    return var == counter ? axis : Index(var);
  }),
                  larger);
}

bool Follows(const Session& session, const Index& guard, std::span<const Index> facts,
             const ir::Space& space) {
  return IsProved(session, guard, space) || absl::c_any_of(facts, [&](const Index& fact) {
           return IsProved(session, guard - fact, space);
         });
}

std::vector<Index> Unproved(const Session& session, std::span<const Index> guards,
                            const ir::Space& space) {
  std::vector<Index> left;
  absl::c_copy_if(guards, std::back_inserter(left),
                  [&](const Index& guard) { return !IsProved(session, guard, space); });
  return left;
}

ir::ValueId AddOnce(const Site& site, ir::Op op, ir::TensorType type) {
  for (const ir::Op& earlier : site.emitter.function.body.ops) {
    const auto* compute = earlier.As<ir::Compute>();
    if (compute != nullptr && earlier.operands == op.operands &&
        *compute == *op.As<ir::Compute>()) {
      return earlier.results[0];
    }
  }
  return site.builder().Add(std::move(op), std::move(type));
}

void CheckAtRunTime(const Site& site, ir::ComputeBuilder& compute, ir::NodeId holds,
                    ir::NodeId first, ir::NodeId second, std::string message) {
  if (holds == compute.Number(DType::kBool, 1) || !site.Check(compute.space())) return;
  ir::Op op =
      compute.Build({{holds, compute.Cast(first, DType::kI64), compute.Cast(second, DType::kI64)}});
  op.As<ir::Compute>()->role = ir::Compute::Role::kCheck;
  op.As<ir::Compute>()->message = std::move(message);
  AddOnce(site, std::move(op), {DType::kBool, compute.space().ParallelShape()});
}

void CheckSizes(const Site& site, std::span<const Index> guards, const Index& first,
                const Index& second, std::string message) {
  ir::ComputeBuilder compute = site.NewCompute();
  const ir::NodeId holds = compute.Satisfied(Unproved(site.session(), guards));
  const ir::NodeId first_node = compute.Position(DType::kI64, first);
  const ir::NodeId second_node = compute.Position(DType::kI64, second);
  CheckAtRunTime(site, compute, holds, first_node, second_node, std::move(message));
}

bool Require(const Site& site, const Index& guard, const Index& first, const Index& second,
             const std::string& message) {
  if (guard.bound() >= 0) {
    CheckSizes(site, {&guard, 1}, first, second, message);
    return true;
  }
  site.Error(absl::StrReplaceAll(message, {{"{0}", SizeText(site.session(), first)},
                                           {"{1}", SizeText(site.session(), second)}}));
  return false;
}

}  // namespace tdsl::frontend
