// Running totals.

#include <functional>
#include <utility>

#include "fmt/format.h"
#include "frontend/lower/builtins/builtins.h"
#include "frontend/lower/builtins/combiners.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/elementwise.h"
#include "frontend/lower/moves.h"
#include "frontend/lower/operands.h"
#include "ir/scalar_eval.h"

namespace tdsl::frontend {
namespace {

using ir::DType;
using ir::Reducer;

std::vector<Value> Scan(const Site& site, ir::Scan scan, std::span<const Tensor> members,
                        bool reverse) {
  auto oriented = [&, axis = scan.axis](const Tensor& x) {
    return reverse ? Flipped(site, x, {&axis, 1}) : x;
  };
  ir::Op op = {std::move(scan)};
  std::vector<ir::TensorType> types;
  for (const Tensor& member : members) {
    op.operands.push_back(oriented(member).id);
    types.push_back(member.type);
  }
  std::vector<Value> totals;
  for (ir::ValueId id : site.builder().Add(std::move(op), std::move(types))) {
    totals.emplace_back(oriented(site.Wrap(id)));
  }
  return totals;
}

// The arguments are f, x, axis and reverse.
Value ScanWith(const Site& site, Arguments args) {
  const std::optional<std::vector<Tensor>> members = AsMembers(site, args[1]);
  if (!members) return Poison{};
  const std::optional<int> axis = OneAxis(site, args[2], members->front().type.rank(), 0);
  const std::optional<bool> reverse = AsFlag(site, args[3], "'reverse'", false);
  std::optional<ir::Body> combiner = LowerCombiner(site, args[0], args[1], *members);
  if (!axis || !reverse || !combiner) return Poison{};
  return LikeMembers(
      args[1], Scan(site, {*axis, Reducer::kCustom, {*std::move(combiner)}}, *members, *reverse));
}

// The arguments are x, axis, dtype, reverse, exclusive and include_initial.
Value Accumulate(Reducer reducer, const Site& site, Arguments args) {
  std::optional<Tensor> x = AsTensor(site, args[0]);
  if (!x) return Poison{};
  if (args[1].value.Is<None>()) x = Flat(site, *x);
  const bool is_extreme = reducer == Reducer::kMax || reducer == Reducer::kMin;
  const std::optional<int> axis = OneAxis(site, args[1], x->type.rank(), 0);
  std::optional<DType> dtype = AsDType(site, args[2], x->type.dtype);
  const std::optional<bool> reverse = AsFlag(site, args[3], "'reverse'", false);
  const std::optional<bool> exclusive = AsFlag(site, args[4], "'exclusive'", false);
  const std::optional<bool> initial = AsFlag(site, args[5], "'include_initial'", false);
  if (!axis || !dtype || !reverse || !exclusive || !initial) return Poison{};
  if (is_extreme && !CheckDomain(site, ir::Domain::kOrdered, args[0], *dtype)) return Poison{};
  if (*exclusive && *initial) return site.Error("give 'exclusive' or 'include_initial', not both");
  if (!is_extreme && dtype == DType::kBool) dtype = DType::kI32;

  const Tensor terms = site.Wrap(site.builder().Convert(x->id, *dtype));
  Value totals = Scan(site, {*axis, reducer}, {&terms, 1}, *reverse)[0];
  if (!*exclusive && !*initial) return totals;

  ir::Shape shape = terms.type.shape;
  if (*initial) shape[*axis] = {shape[*axis].extent + 1};
  ir::ComputeBuilder compute = site.NewCompute(shape);
  std::vector<ir::Index> indices = compute.space().vars();
  indices[*axis] = indices[*axis] + (!*reverse ? -1 : *exclusive ? 1 : 0);
  const ir::NodeId identity = compute.Constant(*dtype, ir::Identity(reducer, 0, *dtype));
  return site.Map(compute, compute.LoadOr(totals.As<Tensor>()->id, std::move(indices), identity));
}

}  // namespace

void AddScans(BuiltinTable& table) {
  for (const auto& [name, reducer] : {std::pair("cumsum", Reducer::kSum),
                                      {"cumulative_sum", Reducer::kSum},
                                      {"cumprod", Reducer::kProd},
                                      {"cumulative_prod", Reducer::kProd},
                                      {"cummax", Reducer::kMax},
                                      {"cummin", Reducer::kMin}}) {
    table[name] = {{"x", "axis", "dtype", "reverse", "exclusive", "include_initial"},
                   1,
                   std::bind_front(Accumulate, reducer)};
  }
  table["scan"] = {{"f", "x", "axis", "reverse"}, 2, ScanWith};
}

}  // namespace tdsl::frontend
