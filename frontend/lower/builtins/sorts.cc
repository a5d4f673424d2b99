// Sorting, and searching what is sorted.

#include <bit>
#include <functional>
#include <utility>

#include "fmt/format.h"
#include "frontend/lower/builtins/builtins.h"
#include "frontend/lower/builtins/joining.h"
#include "frontend/lower/checks.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/elementwise.h"
#include "frontend/lower/moves.h"
#include "frontend/lower/operands.h"

namespace tdsl::frontend {
namespace {

using ir::DType;
using ir::NodeId;
using ir::ScalarOp;

std::optional<Tensor> AsOrdered(const Site& site, const Operand& operand) {
  std::optional<Tensor> x = AsTensor(site, operand);
  if (!x || !CheckDomain(site, ir::Domain::kOrdered, operand, x->type.dtype)) return std::nullopt;
  return x;
}

// The first `keep` elements of each line, and their positions.
std::vector<ir::ValueId> Sort(const Site& site, const Tensor& x, ir::Sort sort, ir::Dim keep) {
  ir::Shape shape = x.type.shape;
  shape[sort.axis] = std::move(keep);
  return site.builder().Add({sort, {x.id}}, {{x.type.dtype, shape}, {DType::kI64, shape}});
}

// The arguments are x, axis, descending and stable.
Value SortWhole(int result, const Site& site, Arguments args) {
  std::optional<Tensor> x = AsOrdered(site, args[0]);
  if (!x) return Poison{};
  x = FlatIfAsked(site, *x, args[1]);
  const std::optional<int> axis = OneAxis(site, args[1], x->type.rank(), -1);
  const std::optional<bool> descending = AsFlag(site, args[2], "'descending'", false);
  if (!AsFlag(site, args[3], "'stable'", true) || !axis || !descending) return Poison{};
  return site.Wrap(Sort(site, *x, {*axis, *descending}, x->type.shape[*axis])[result]);
}

// The arguments are x, k, axis and largest.
Value TopK(const Site& site, Arguments args) {
  const std::optional<Tensor> x = AsOrdered(site, args[0]);
  if (!x) return Poison{};
  const std::optional<ir::Dim> k = AsSize(site, args[1]);
  const std::optional<int> axis = OneAxis(site, args[2], x->type.rank(), -1);
  const std::optional<bool> largest = AsFlag(site, args[3], "'largest'", true);
  if (!k || !axis || !largest) return Poison{};
  const ir::Index& length = x->type.shape[*axis].extent;
  if ((length - k->extent).bound() < 0) {
    return site.Error(args[1], fmt::format("cannot take the top {} along axis {} of {}",
                                           k->extent.range().low, *axis, Describe(x->type)));
  }
  const bool fits = IsProved(site.session(), length - k->extent);
  CheckSizes(site, {{length - k->extent}}, k->extent, length,
             "cannot take the top {0} of {1} elements");
  std::vector<Value> results;
  for (ir::ValueId id :
       Sort(site, *x, {*axis, *largest}, fits ? *k : ir::Dim{Min(k->extent, length)})) {
    ir::TensorType type = site.Wrap(id).type;
    type.shape[*axis] = *k;
    results.emplace_back(Resize(site, site.Wrap(id), type));
  }
  return Pack(site, Tuple::Kind::kTuple, std::move(results));
}

// In the order of `sort`.
NodeId Precedes(ir::BodyBuilder& builder, NodeId a, NodeId b) {
  const NodeId less = builder.Call(ScalarOp::kLess, {a, b});
  if (!IsFloat(builder.node(a).dtype)) return less;
  const NodeId only_b_is_nan =
      builder.Call(ScalarOp::kLogicalAnd,
                   {builder.Call(ScalarOp::kEqual, {a, a}), builder.Call(ScalarOp::kIsNan, {b})});
  return builder.Call(ScalarOp::kLogicalOr, {less, only_b_is_nan});
}

// A binary search that finds one bit of the answer at a time. The arguments are x1, x2 and side.
Value SearchSorted(const Site& site, Arguments args) {
  const std::optional<Tensor> sorted = AsOrdered(site, args[0]);
  if (!sorted) return Poison{};
  const DType dtype = sorted->type.dtype;
  if (sorted->type.rank() != 1) {
    Mismatch(site, args[0], "what 'searchsorted' searches", "a tensor with 1 dimension");
    return Poison{};
  }
  Operand given = args[1];
  if (IsWeak(given.value) && CanAdapt(given.value, dtype)) given.value = Adapt(site, given, dtype);
  const std::optional<Tensor> wanted = AsTensor(site, given);
  if (!wanted) return Poison{};
  if (wanted->type.dtype != dtype) return ReportMixedTypes(site, "compare", args[0], args[1]);
  const auto side = AsWord(site, args[2], "'side'", {"left", "right"});
  if (!side) return Poison{};

  const ir::Index& length = sorted->type.shape[0].extent;
  ir::ComputeBuilder compute = site.NewCompute(wanted->type.shape);
  const NodeId value = LoadBroadcast(compute, *wanted);
  NodeId before = compute.Number(DType::kI64, 0);
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(length.bound())); step > 0;
       step /= 2) {
    const NodeId more = compute.Call(
        ScalarOp::kAdd, {before, compute.Constant(DType::kI64, ir::Scalar::Integer(step))});
    const ir::Index last = compute.Clamped(more, {1, length.bound() + 1}) - 1;
    const NodeId element = compute.LoadOr(sorted->id, {last}, value);
    const NodeId is_before =
        side == "right" ? compute.Call(ScalarOp::kLogicalNot, {Precedes(compute, value, element)})
                        : Precedes(compute, element, value);
    const NodeId is_inside = compute.Position(DType::kBool, length - 1 - last);
    before =
        compute.Call(ScalarOp::kWhere,
                     {compute.Call(ScalarOp::kLogicalAnd, {is_inside, is_before}), more, before});
  }
  return site.Map(compute, before);
}

}  // namespace

void AddSorts(BuiltinTable& table) {
  table["sort"] = {{"x", "axis", "descending", "stable"}, 1, std::bind_front(SortWhole, 0)};
  table["argsort"] = {{"x", "axis", "descending", "stable"}, 1, std::bind_front(SortWhole, 1)};
  table["top_k"] = {{"x", "k", "axis", "largest"}, 2, TopK};
  table["searchsorted"] = {{"x1", "x2", "side"}, 2, SearchSorted};
}

}  // namespace tdsl::frontend
