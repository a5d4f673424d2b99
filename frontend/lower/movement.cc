// Built-ins that rearrange elements or place them.

#include <numeric>

#include "absl/algorithm/container.h"
#include "fmt/format.h"
#include "frontend/lower/builtins.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/operands.h"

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

Value Reshape(const Site& site, const Tensor& x, Arguments args) {
  ir::TensorType type{x.type.dtype};
  std::optional<size_t> unknown;
  for (const Operand& item : Items(args[1])) {
    const bool is_unknown = KnownInteger(item.value) == -1;
    if (is_unknown && unknown) return site.Error(item, "only one size may be -1");
    if (is_unknown) unknown = type.shape.size();
    std::optional<ir::Dim> dim = is_unknown ? ir::Dim{1} : AsSize(site, item);
    if (!dim) return Poison{};
    type.shape.push_back(std::move(*dim));
  }
  if (!site.Check(type.shape)) return Poison{};
  const int64_t have = x.type.MaxElements();
  const int64_t want = type.MaxElements();
  if (unknown ? want == 0 || have % want != 0 : have != want) {
    if (unknown) type.shape[*unknown].name = "-1";
    const std::string reason = unknown ? fmt::format("{} elements do not divide by {}", have, want)
                                       : fmt::format("{} and {} elements differ", have, want);
    return site.Error(
        fmt::format("cannot reshape {} to {}: {}", Describe(x.type), Describe(type), reason),
        DeclarationNotes({&args[0]}));
  }
  if (unknown) type.shape[*unknown].extent = have / want;
  return Tensor{site.builder().Reshape(x.id, type.shape), type};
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
    } else if (dim.extent != 1) {
      return site.Error(args[1], fmt::format("cannot squeeze axis {} of {}: its size is {}, not 1",
                                             d, Describe(x.type), dim.extent.bound()));
    }
  }
  return site.Map(compute, compute.Load(x.id, std::move(indices)));
}

Value BroadcastTo(const Site& site, const Tensor& x, Arguments args) {
  const std::optional<ir::Shape> shape = AsShape(site, args[1]);
  return shape ? Fill(site, {x, args[0].location}, *shape) : Poison{};
}

Value Replicate(const Site& site, const Tensor& x, Arguments) {
  const ir::Reshard pin{ir::Sharding::Replicated(x.type.rank())};
  return site.Wrap(site.builder().Add({pin, {x.id}}, x.type));
}

}  // namespace

void AddMovement(BuiltinTable& table) {
  auto on_tensor = [](auto* lower) {
    return [lower](const Site& site, Arguments args) {
      const std::optional<Tensor> x = AsTensor(site, args[0]);
      return x ? lower(site, *x, args) : Poison{};
    };
  };
  table["transpose"] = {{"x", "axes"}, 1, on_tensor(Transpose)};
  table["permute_dims"] = {{"x", "axes"}, 2, on_tensor(Transpose)};
  table["matrix_transpose"] = {{"x"}, 1, on_tensor(MatrixTranspose)};
  table["reshape"] = {{"x", "shape"}, 2, on_tensor(Reshape)};
  table["expand_dims"] = {{"x", "axis"}, 1, on_tensor(ExpandDims)};
  table["squeeze"] = {{"x", "axis"}, 1, on_tensor(Squeeze)};
  table["broadcast_to"] = {{"x", "shape"}, 2, on_tensor(BroadcastTo)};
  table["replicate"] = {{"x"}, 1, on_tensor(Replicate)};
}

}  // namespace tdsl::frontend
