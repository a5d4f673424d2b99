// Built-ins that reorder, add or remove dimensions, or place a tensor.

#include <cstdlib>
#include <functional>
#include <iterator>
#include <numeric>

#include "absl/algorithm/container.h"
#include "fmt/format.h"
#include "frontend/lower/builtins/builtins.h"
#include "frontend/lower/checks.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/operands.h"
#include "frontend/lower/sizes.h"

namespace tdsl::frontend {
namespace {

std::vector<int> InOrder(const Tensor& x) {
  std::vector<int> order(x.type.rank());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Value Transpose(const Site& site, const Tensor& x, Arguments args) {
  std::optional<std::vector<int>> order = InOrder(x);
  absl::c_reverse(*order);
  if (!args[1].value.Is<None>()) order = AsAxes(site, args[1], x.type.rank());
  if (!order) return Poison{};
  if (order->size() != x.type.rank()) {
    return site.Error(args[1], fmt::format("{} has {}, but this lists {}", Describe(x.type),
                                           Count(x.type.rank(), "dimension"), order->size()));
  }
  return site.Wrap(site.builder().Transpose(x.id, *order));
}

Value MatrixTranspose(const Site& site, const Tensor& x, Arguments args) {
  if (x.type.rank() < 2) {
    Mismatch(site, args[0], fmt::format("the argument of '{}'", site.name),
             "a matrix or a stack of matrices");
    return Poison{};
  }
  std::vector<int> order = InOrder(x);
  std::swap(order[order.size() - 2], order.back());
  return site.Wrap(site.builder().Transpose(x.id, order));
}

// `whole` over `factor`, if that is one term and each term of `whole` has it.
std::optional<ir::Index> DivideExactly(const ir::Index& whole, const ir::Index& factor) {
  if (factor.terms().size() != 1 || factor.constant() != 0 || whole.constant() != 0)
    return std::nullopt;
  auto factors_of = [](const ir::Term& term) {
    const bool is_product = term.atom->kind == ir::Atom::Kind::kProduct;
    return is_product ? term.atom->args : std::vector{ir::Index(ir::Term{1, term.atom})};
  };
  ir::Index quotient;
  for (const ir::Term& term : whole.terms()) {
    std::vector<ir::Index> left;
    absl::c_set_difference(factors_of(term), factors_of(factor.terms()[0]),
                           std::back_inserter(left));
    quotient =
        quotient + absl::c_accumulate(left, ir::Index(term.coefficient), std::multiplies<>());
  }
  quotient = FloorDiv(quotient, std::abs(factor.terms()[0].coefficient));
  return quotient * factor == whole ? std::optional(quotient) : std::nullopt;
}

// What -1 stands for: the elements of `from` over those of `known`, rounded down.
ir::Index MissingSize(ir::Shape from, const ir::Shape& known) {
  ir::Index divisor = 1;
  for (const ir::Dim& dim : known) {
    const auto same = absl::c_find(from, dim);
    if (same == from.end()) divisor = divisor * dim.extent;
    if (same != from.end()) from.erase(same);
  }
  const ir::Index whole = ir::Elements(from);
  return DivideExactly(whole, divisor).value_or(FloorDiv(whole, divisor));
}

Value Reshape(const Site& site, const Tensor& x, Arguments args) {
  ir::TensorType type{x.type.dtype};
  std::optional<size_t> unknown;
  for (const Operand& item : Items(args[1])) {
    const bool is_unknown = KnownInteger(item.value) == -1;
    if (is_unknown && unknown) return site.Error(item, "only one size may be -1");
    if (is_unknown) unknown = type.shape.size();
    std::optional<ir::Dim> dim = is_unknown ? ir::Dim{1, "-1"} : AsSize(site, item);
    if (!dim) return Poison{};
    type.shape.push_back(std::move(*dim));
  }
  if (!site.Check(type.shape)) return Poison{};
  const Session& session = site.session();
  const std::string what = fmt::format("cannot reshape {} to {}", Describe(x.type), Describe(type));
  const ir::Index have = x.type.Elements();
  const ir::Index known = type.Elements();
  if (unknown) type.shape[*unknown] = NamedDim(session, MissingSize(x.type.shape, type.shape));
  const ir::Index want = type.Elements();
  if (!MayBeEqual(have, want) || (unknown && known == 0)) {
    return site.Error(fmt::format(fmt::runtime(unknown ? "{}: {} elements do not divide by {}"
                                                       : "{}: {} and {} elements differ"),
                                  what, SizeText(session, have), SizeText(session, known)),
                      DeclarationNotes({&args[0]}));
  }
  if (!site.Check(type.shape)) return Poison{};
  ir::ValueId source = x.id;
  if (have != want) {
    const Tensor flat = site.Wrap(site.builder().Reshape(x.id, {{have}}));
    source = RequireShape(site, flat, {{want}}, what).id;
  }
  return Tensor{site.builder().Reshape(source, type.shape), type};
}

Value MoveAxis(const Site& site, const Tensor& x, Arguments args) {
  const auto from = AsAxes(site, args[1], x.type.rank());
  const auto to = AsAxes(site, args[2], x.type.rank());
  if (!from || !to) return Poison{};
  if (from->size() != to->size()) {
    return site.Error(
        fmt::format("'{}' needs a destination for each source, but is given {} for {}", site.name,
                    to->size(), from->size()));
  }
  std::vector<int> order = InOrder(x);
  std::erase_if(order, [&](int d) { return absl::c_linear_search(*from, d); });
  for (int d = 0; d < x.type.rank(); ++d) {
    const auto moved = absl::c_find(*to, d);
    if (moved != to->end()) order.insert(order.begin() + d, (*from)[moved - to->begin()]);
  }
  return site.Wrap(site.builder().Transpose(x.id, order));
}

Value SwapAxes(const Site& site, const Tensor& x, Arguments args) {
  const std::optional<int> a = OneAxis(site, args[1], x.type.rank(), 0);
  const std::optional<int> b = OneAxis(site, args[2], x.type.rank(), 0);
  if (!a || !b) return Poison{};
  std::vector<int> order = InOrder(x);
  std::swap(order[*a], order[*b]);
  return site.Wrap(site.builder().Transpose(x.id, order));
}

Value ExpandDims(const Site& site, const Tensor& x, Arguments args) {
  const Operand axis = args[1].value.Is<None>() ? Operand{Integer{0}, site.location} : args[1];
  const int rank = x.type.rank() + static_cast<int>(Items(axis).size());
  const std::optional<std::vector<int>> axes = AsAxes(site, axis, rank);
  if (!axes) return Poison{};
  ir::ComputeBuilder compute = site.NewCompute();
  std::vector<ir::Index> indices;
  for (int d = 0; d < rank; ++d) {
    if (absl::c_linear_search(*axes, d)) {
      compute.AddParallelAxis({1});
    } else {
      indices.push_back(compute.AddParallelAxis(x.type.shape[indices.size()]));
    }
  }
  return site.Map(compute, compute.Load(x.id, std::move(indices)));
}

Value Squeeze(const Site& site, const Tensor& x, Arguments args) {
  std::optional<std::vector<int>> axes = InOrder(x);
  std::erase_if(*axes, [&](int d) { return x.type.shape[d].extent != 1; });
  if (!args[1].value.Is<None>()) axes = AsAxes(site, args[1], x.type.rank());
  if (!axes) return Poison{};
  ir::ComputeBuilder compute = site.NewCompute();
  std::vector<ir::Index> indices(x.type.rank());
  for (int d = 0; d < x.type.rank(); ++d) {
    const ir::Dim& dim = x.type.shape[d];
    if (!absl::c_linear_search(*axes, d)) {
      indices[d] = compute.AddParallelAxis(dim);
    } else if (!Require({site.emitter, args[1].location}, Min(dim.extent - 1, 1 - dim.extent),
                        dim.extent, 0,
                        fmt::format("cannot squeeze axis {} of {}: its size is {{0}}, not 1", d,
                                    Describe(x.type)))) {
      return Poison{};
    }
  }
  return site.Map(compute,
                  compute.LoadOr(x.id, std::move(indices), compute.Number(x.type.dtype, 0)));
}

Value BroadcastTo(const Site& site, const Tensor& x, Arguments args) {
  const std::optional<ir::Shape> shape = AsShape(site, args[1]);
  return shape ? Fill(site, {x, args[0].location}, *shape) : Poison{};
}

Value BroadcastArrays(const Site& site, Arguments args) {
  ir::Shape shape;
  for (const Operand& operand : args) {
    const auto conflict = Broadcast(shape, ShapeOf(operand.value));
    if (!conflict) continue;
    return site.Error(operand,
                      fmt::format("cannot broadcast {} with the tensors before it: {}",
                                  Describe(operand.value), Differ(site.session(), *conflict)));
  }
  std::vector<Value> results;
  for (const Operand& operand : args) {
    const std::optional<Tensor> x = AsTensor(site, operand);
    results.push_back(x ? Fill(site, {*x, operand.location}, shape) : Poison{});
  }
  return Pack(site, Tuple::Kind::kList, std::move(results));
}

Value Replicate(const Site& site, const Tensor& x, Arguments) {
  const ir::Reshard pin{ir::Sharding::Replicated(x.type.rank())};
  return site.Wrap(site.builder().Add({pin, {x.id}}, x.type));
}

}  // namespace

void AddMovement(BuiltinTable& table) {
  table["transpose"] = {{"x", "axes"}, 1, OnTensor(Transpose)};
  table["permute_dims"] = {{"x", "axes"}, 2, OnTensor(Transpose)};
  table["matrix_transpose"] = {{"x"}, 1, OnTensor(MatrixTranspose)};
  table["reshape"] = {{"x", "shape"}, 2, OnTensor(Reshape)};
  table["expand_dims"] = {{"x", "axis"}, 1, OnTensor(ExpandDims)};
  table["squeeze"] = {{"x", "axis"}, 1, OnTensor(Squeeze)};
  table["broadcast_to"] = {{"x", "shape"}, 2, OnTensor(BroadcastTo)};
  table["broadcast_arrays"] = {{}, 0, BroadcastArrays, /*variadic=*/true};
  table["moveaxis"] = {{"x", "source", "destination"}, 3, OnTensor(MoveAxis)};
  table["swapaxes"] = {{"x", "axis1", "axis2"}, 3, OnTensor(SwapAxes)};
  table["replicate"] = {{"x"}, 1, OnTensor(Replicate)};
}

}  // namespace tdsl::frontend
