// Built-ins that repeat, shift or pick the elements of one tensor.

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "fmt/format.h"
#include "frontend/limits.h"
#include "frontend/lower/builtins/builtins.h"
#include "frontend/lower/builtins/joining.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/indexing/pieces.h"
#include "frontend/lower/indexing/selection.h"
#include "frontend/lower/indexing/subscripts.h"
#include "frontend/lower/moves.h"
#include "frontend/lower/operands.h"
#include "frontend/lower/scalar_forms.h"
#include "frontend/lower/sizes.h"

namespace tdsl::frontend {
namespace {

using ir::DType;
using ir::Index;
using ir::NodeId;
using ir::ScalarOp;

// With no axis, NumPy works on the flattened tensor.
std::optional<std::pair<Tensor, int>> WithAxis(const Site& site, const Tensor& x,
                                               const Operand& operand) {
  if (operand.value.Is<None>()) return std::pair(Flat(site, x), 0);
  const std::optional<int> axis = OneAxis(site, operand, x.type.rank(), 0);
  if (!axis) return std::nullopt;
  return std::pair(x, *axis);
}

Value Roll(const Site& site, const Tensor& x, Arguments args) {
  const bool flattens = args[2].value.Is<None>();
  const std::optional<std::vector<int>> axes =
      flattens ? std::vector{0} : AsAxes(site, args[2], x.type.rank());
  if (!axes) return Poison{};
  const std::vector<Operand> given = Items(args[1]);
  if (given.size() != 1 && given.size() != axes->size()) {
    return site.Error(args[1], fmt::format("'roll' needs one shift, or one for each axis, but is "
                                           "given {} for {}",
                                           given.size(), axes->size()));
  }
  const Tensor source = flattens ? Flat(site, x) : x;
  std::vector<Index> shifts(source.type.rank());
  for (size_t i = 0; i < axes->size(); ++i) {
    const std::optional<Index> shift = AsForm(site, given[i % given.size()], "a shift");
    if (!shift) return Poison{};
    shifts[(*axes)[i]] = *shift;
  }
  auto plan = [&](ir::ComputeBuilder& compute, int d) {
    const Index& size = source.type.shape[d].extent;
    Index back = size.IsConstant() ? Mod(-shifts[d], size) : -shifts[d];
    if (UsesData(shifts[d])) {
      const NodeId rest = compute.Call(
          ScalarOp::kRemainder, {NodeOf(compute, -shifts[d]), compute.Position(DType::kI64, size)});
      back = compute.Clamped(rest, {0, std::max<int64_t>(size.bound() - 1, 0)});
    }
    return Wrap(site.session(), compute.space().var(d) + back, size, compute.space());
  };
  Value rolled = Remap(site, source, source.type.shape, *axes, plan);
  if (rolled.Is<Poison>()) return rolled;
  return site.Wrap(site.builder().Reshape(rolled.As<Tensor>()->id, x.type.shape));
}

Value Flip(const Site& site, const Tensor& x, Arguments args) {
  const std::optional<std::vector<int>> axes = AxesOrAll(site, args[1], x.type.rank());
  return axes ? Value(Flipped(site, x, *axes)) : Poison{};
}

Value Tile(const Site& site, const Tensor& x, Arguments args) {
  std::optional<ir::Shape> counts = AsShape(site, args[1]);
  if (!counts) return Poison{};
  ir::Shape sizes = x.type.shape;
  const size_t rank = std::max(sizes.size(), counts->size());
  sizes.insert(sizes.begin(), rank - sizes.size(), {1});
  counts->insert(counts->begin(), rank - counts->size(), {1});
  ir::Shape shape = sizes;
  std::vector<int> repeated;
  for (int d = 0; d < rank; ++d) {
    if ((*counts)[d].extent == 1) continue;
    shape[d] = {sizes[d].extent * (*counts)[d].extent};
    repeated.push_back(d);
  }
  const Tensor source = site.Wrap(site.builder().Reshape(x.id, sizes));
  return Remap(site, source, shape, repeated, [&](ir::ComputeBuilder& compute, int d) {
    if (sizes[d].extent == 1) return Pieces{{0}};
    return Wrap(site.session(), compute.space().var(d), sizes[d].extent, compute.space());
  });
}

Value RepeatEach(const Site& site, const Tensor& x, int axis, const Operand& counts) {
  const std::vector<Operand> items = Items(counts);
  if (x.type.shape[axis].extent != std::ssize(items)) {
    return site.Error(counts, fmt::format("axis {} of {} needs one count, or one for each element",
                                          axis, Describe(x.type)));
  }
  std::vector<Value> ids;
  for (int i = 0; i < items.size(); ++i) {
    const std::optional<int64_t> count = AsInteger(site, items[i], "a count");
    if (!count || !AsSize(site, items[i])) return Poison{};
    if (std::ssize(ids) + *count > kMaxTupleItems) {
      return site.Error(counts,
                        fmt::format("listed counts may add up to at most {}", kMaxTupleItems));
    }
    ids.insert(ids.end(), *count, Integer{i});
  }
  const Operand list{MakeTuple(Tuple::Kind::kList, std::move(ids)), counts.location};
  return Subscript(site, {x, site.location}, Along(site, axis, At(list)));
}

Value Repeat(const Site& site, const Tensor& given, Arguments args) {
  const auto source = WithAxis(site, given, args[2]);
  if (!source) return Poison{};
  const auto& [x, axis] = *source;
  if (Items(args[1]).size() != 1) return RepeatEach(site, x, axis, args[1]);
  const std::optional<ir::Shape> count = AsShape(site, args[1]);
  if (!count) return Poison{};
  ir::Shape shape = x.type.shape;
  shape[axis] = {shape[axis].extent * count->front().extent};
  ir::ComputeBuilder compute = site.NewCompute(shape);
  std::vector<Index> indices = compute.space().vars();
  indices[axis] = FloorDiv(indices[axis], count->front().extent);
  return site.Map(compute, compute.Load(x.id, std::move(indices)));
}

Value Take(const Site& site, const Tensor& given, Arguments args) {
  const auto source = WithAxis(site, given, args[2]);
  if (!source) return Poison{};
  return Subscript(site, {source->first, args[0].location},
                   Along(site, source->second, At(args[1])));
}

Value TakeAlongAxis(const Site& site, const Tensor& given, Arguments args) {
  const Tensor x = FlatIfAsked(site, given, args[2]);
  const std::optional<int> axis = OneAxis(site, args[2], x.type.rank(), -1);
  if (!axis) return Poison{};
  const auto* ids = args[1].value.As<Tensor>();
  if (ids == nullptr || !IsInteger(ids->type.dtype) || ids->type.rank() != x.type.rank()) {
    Mismatch(site, args[1], "'indices'",
             fmt::format("integers with {}", Count(x.type.rank(), "dimension")));
    return Poison{};
  }
  Tensor others = x;
  others.type.shape[*axis] = {1};
  ir::Shape shape = ids->type.shape;
  if (const auto conflict = Broadcast(shape, others.type.shape)) {
    return site.Error(fmt::format("cannot broadcast {} with {}: {}", Describe(ids->type),
                                  Describe(x.type), Differ(site.session(), *conflict)));
  }
  CheckBroadcast(site, *ids, shape);
  CheckBroadcast(site, others, shape);
  const Index& size = x.type.shape[*axis].extent;
  CheckIds({site.emitter, args[1].location}, *ids, size);
  ir::ComputeBuilder compute = site.NewCompute(shape);
  std::vector<Index> indices = compute.space().vars();
  for (int d = 0; d < x.type.rank(); ++d) {
    if (IsUnit(x.type.shape[d])) indices[d] = 0;
  }
  indices[*axis] = compute.Clamped(LoadBroadcast(compute, *ids), {-1, size.bound()});
  const NodeId zero = compute.Number(x.type.dtype, 0);
  return site.Map(compute, compute.LoadOr(x.id, std::move(indices), zero));
}

// `side` is 1 for the upper triangle and -1 for the lower.
template <int side>
Value Triangle(const Site& site, const Tensor& x, Arguments args) {
  const int rank = x.type.rank();
  if (rank < 2) {
    Mismatch(site, args[0], fmt::format("the argument of '{}'", site.name),
             "a matrix or a stack of matrices");
    return Poison{};
  }
  const std::optional<Index> k = args[1].value.Is<None>() ? 0 : AsForm(site, args[1], "'k'");
  if (!k) return Poison{};
  ir::ComputeBuilder compute = site.NewCompute(x.type.shape);
  const Index diagonal = compute.space().var(rank - 1) - compute.space().var(rank - 2);
  const auto [low, high] = diagonal.range();
  const NodeId kept =
      compute.Satisfied({{side * (diagonal - IndexIn(compute, *k, {low - 1, high + 1}))}});
  const NodeId element = LoadBroadcast(compute, x);
  return site.Map(compute,
                  compute.Call(ScalarOp::kWhere, {kept, element, compute.Number(x.type.dtype, 0)}));
}

// The arguments are x, offset, axis1 and axis2.
Value Diagonal(const Site& site, const Tensor& x, Arguments args) {
  const std::optional<Index> offset =
      args[1].value.Is<None>() ? 0 : AsIndex(site, args[1], "'offset'");
  const std::optional<int> rows = OneAxis(site, args[2], x.type.rank(), 0);
  const std::optional<int> columns = rows ? OneAxis(site, args[3], x.type.rank(), 1) : rows;
  if (!offset || !rows || !columns) return Poison{};
  if (*rows == *columns) return site.Error(fmt::format("axis {} is given twice", *rows));
  ir::ComputeBuilder compute = site.NewCompute();
  std::vector<Index> indices(x.type.rank());
  for (int d = 0; d < x.type.rank(); ++d) {
    if (d != *rows && d != *columns) indices[d] = compute.AddParallelAxis(x.type.shape[d]);
  }
  const Index row = Max(-*offset, 0);
  const Index column = Max(*offset, 0);
  const Index size = Min(x.type.shape[*rows].extent - row, x.type.shape[*columns].extent - column);
  const Index i = compute.AddParallelAxis(NamedDim(site.session(), AtLeastZero(size)));
  indices[*rows] = row + i;
  indices[*columns] = column + i;
  return site.Map(compute, compute.Load(x.id, std::move(indices)));
}

// The arguments are x, n and axis.
Value Diff(const Site& site, const Tensor& x, Arguments args) {
  constexpr int64_t kHighestOrder = 64;
  const std::optional<int64_t> order =
      args[1].value.Is<None>() ? 1 : AsInteger(site, args[1], "'n'");
  const std::optional<int> axis = OneAxis(site, args[2], x.type.rank(), -1);
  if (!order || !axis) return Poison{};
  if (*order < 0 || *order > kHighestOrder) {
    Mismatch(site, args[1], "'n'", fmt::format("from 0 to {}", kHighestOrder));
    return Poison{};
  }
  Operand result{x, args[0].location};
  for (int64_t i = 0; i < *order; ++i) {
    auto part = [&](Value begin, Value end) {
      const Selector slice = Between(site, std::move(begin), std::move(end));
      return Operand{Subscript(site, result, Along(site, *axis, slice)), site.location};
    };
    result.value = CallBuiltin(x.type.dtype == DType::kBool ? "not_equal" : "subtract", site,
                               {part(Integer{1}, None{}), part(None{}, Integer{-1})});
  }
  return result.value;
}

}  // namespace

void AddRearranging(BuiltinTable& table) {
  table["roll"] = {{"x", "shift", "axis"}, 2, OnTensor(Roll)};
  table["flip"] = {{"x", "axis"}, 1, OnTensor(Flip)};
  table["tile"] = {{"x", "repetitions"}, 2, OnTensor(Tile)};
  table["repeat"] = {{"x", "repeats", "axis"}, 2, OnTensor(Repeat)};
  table["take"] = {{"x", "indices", "axis"}, 2, OnTensor(Take)};
  table["take_along_axis"] = {{"x", "indices", "axis"}, 2, OnTensor(TakeAlongAxis)};
  table["tril"] = {{"x", "k"}, 1, OnTensor(Triangle<-1>)};
  table["triu"] = {{"x", "k"}, 1, OnTensor(Triangle<1>)};
  table["diagonal"] = {{"x", "offset", "axis1", "axis2"}, 1, OnTensor(Diagonal)};
  table["diff"] = {{"x", "n", "axis"}, 1, OnTensor(Diff)};
  table["ravel"] = {{"x"}, 1, OnTensor([](const Site& site, const Tensor& x, Arguments) -> Value {
                      return Flat(site, x);
                    })};
}

}  // namespace tdsl::frontend
