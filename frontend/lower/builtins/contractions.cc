// The built-ins matmul, tensordot and vecdot.

#include <algorithm>
#include <array>
#include <utility>

#include "fmt/format.h"
#include "frontend/lower/builtins/builtins.h"
#include "frontend/lower/builtins/factors.h"
#include "frontend/lower/builtins/joining.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/operands.h"
#include "frontend/lower/sizes.h"

namespace tdsl::frontend {
namespace {

using ir::DType;

Value Matmul(const Site& site, Arguments given) {
  const std::vector<Operand> converted = ListsAsTensors(site, given);
  if (std::ranges::any_of(converted, &Value::Is<Poison>, &Operand::value)) return Poison{};
  const Arguments args = converted;
  auto refuse = [&](const std::string& reason) {
    return site.Error(fmt::format("cannot multiply {} by {}: {}", Describe(args[0].value),
                                  Describe(args[1].value), reason),
                      DeclarationNotes({&args[0], &args[1]}));
  };
  const ir::Shape& left = ShapeOf(args[0].value);
  const ir::Shape& right = ShapeOf(args[1].value);
  if (left.empty() || right.empty()) {
    return refuse(fmt::format("'{}' needs vectors or matrices", site.name));
  }
  auto batch_of = [](const ir::Shape& shape) {
    return ir::Shape(shape.begin(), shape.end() - std::min<ptrdiff_t>(std::ssize(shape), 2));
  };
  ir::Shape batch = batch_of(left);
  auto conflict = Broadcast(batch, batch_of(right));
  const ir::Dim& inner = right[right.size() == 1 ? 0 : right.size() - 2];
  if (!MayBeEqual(left.back().extent, inner.extent)) conflict = {left.back().extent, inner.extent};
  if (conflict) return refuse(Differ(site.session(), *conflict));

  std::optional<std::vector<Factor>> factors = AsFactors(site, args.first(2));
  if (!factors) return Poison{};
  const auto precision =
      AsPrecision(site, args[0], (*factors)[0].tensor.type.dtype, args[2], args[3]);
  if (!precision) return Poison{};
  Labels output = BroadcastLabels(static_cast<int>(batch.size()));
  Labels& a = (*factors)[0].labels = BroadcastLabels(static_cast<int>(left.size()) - 2);
  Labels& b = (*factors)[1].labels = BroadcastLabels(static_cast<int>(right.size()) - 2);
  if (left.size() > 1) a.push_back(output.emplace_back('m'));
  a.push_back('k');
  b.push_back('k');
  if (right.size() > 1) b.push_back(output.emplace_back('n'));
  RequireEqual(
      site, left.back().extent, inner.extent,
      fmt::format("cannot multiply {} by {}", Describe(args[0].value), Describe(args[1].value)));
  Reconcile(site, *factors);
  return Contract(site, *factors, output, *precision, /*name_axes=*/false);
}

// Which dimensions of two tensors `axes` pairs: a count of last and first ones, or two lists.
std::optional<std::array<std::vector<int>, 2>> PairedAxes(const Site& site, const Operand& axes,
                                                          int left_rank, int right_rank) {
  if (IsSequence(axes.value)) {
    const std::vector<Operand> sides = Items(axes);
    if (sides.size() != 2) return Mismatch(site, axes, "'axes'", "a count, or two lists of axes");
    const auto left = AsAxes(site, sides[0], left_rank);
    const auto right = AsAxes(site, sides[1], right_rank);
    if (!left || !right) return std::nullopt;
    if (left->size() == right->size()) return std::array{*left, *right};
    site.Error(axes, "the two lists of axes must be equally long");
    return std::nullopt;
  }
  const std::optional<int64_t> count = axes.value.Is<None>() ? 2 : AsInteger(site, axes, "'axes'");
  if (!count) return std::nullopt;
  if (*count < 0 || *count > std::min(left_rank, right_rank)) {
    site.Error(axes, fmt::format("cannot pair {} of tensors with {} and {}",
                                 Count(*count, "dimension"), left_rank, right_rank));
    return std::nullopt;
  }
  std::array<std::vector<int>, 2> paired;
  for (int d = 0; d < *count; ++d) {
    paired[0].push_back(left_rank - static_cast<int>(*count) + d);
    paired[1].push_back(d);
  }
  return paired;
}

// The arguments are x1, x2, axes, dtype and precision.
Value TensorDot(const Site& site, Arguments args) {
  std::optional<std::vector<Factor>> factors = AsFactors(site, args.first(2));
  if (!factors) return Poison{};
  Factor& a = factors->front();
  Factor& b = factors->back();
  const auto paired = PairedAxes(site, args[2], a.tensor.type.rank(), b.tensor.type.rank());
  const auto precision = AsPrecision(site, args[0], a.tensor.type.dtype, args[3], args[4]);
  if (!paired || !precision) return Poison{};
  Labels output = BroadcastLabels(a.tensor.type.rank() + b.tensor.type.rank());
  a.labels.assign(output.begin(), output.begin() + a.tensor.type.rank());
  b.labels.assign(output.begin() + a.tensor.type.rank(), output.end());
  const std::string what =
      fmt::format("cannot multiply {} by {}", Describe(a.tensor.type), Describe(b.tensor.type));
  for (size_t i = 0; i < (*paired)[0].size(); ++i) {
    const int left = (*paired)[0][i];
    const int right = (*paired)[1][i];
    const std::pair sizes(a.tensor.type.shape[left].extent, b.tensor.type.shape[right].extent);
    if (!MayBeEqual(sizes.first, sizes.second)) {
      return site.Error(fmt::format("{}: {}", what, Differ(site.session(), sizes)));
    }
    RequireEqual(site, sizes.first, sizes.second, what);
    std::erase(output, a.labels[left]);
    std::erase(output, std::exchange(b.labels[right], a.labels[left]));
  }
  Reconcile(site, *factors);
  return Contract(site, *factors, output, *precision, /*name_axes=*/false);
}

// The arguments are x1, x2 and axis. As in NumPy, the first is conjugated.
Value VecDot(const Site& site, Arguments args) {
  const Operand last{Integer{-1}, site.location};
  const Operand& axis = args[2].value.Is<None>() ? last : args[2];
  std::vector<Operand> vectors;
  for (const Operand& x : args.first(2)) {
    vectors.push_back({CallBuiltin("moveaxis", site, {x, axis, last}), x.location});
    if (vectors.back().value.Is<Poison>()) return Poison{};
  }
  if (IsComplex(DTypeOf(args[0].value).value_or(DType::kBool))) {
    vectors[0].value = CallBuiltin("conj", site, {vectors[0]});
  }
  const Operand row{CallBuiltin("expand_dims", site, {vectors[0], {Integer{-2}}}),
                    args[0].location};
  const Operand column{CallBuiltin("expand_dims", site, {vectors[1], last}), args[1].location};
  const Operand product{CallBuiltin("matmul", site, {row, column}), site.location};
  const Tuple both = MakeTuple(Tuple::Kind::kList, {Integer{-2}, Integer{-1}});
  return CallBuiltin("squeeze", site, {product, {both, site.location}});
}

}  // namespace

void AddContractions(BuiltinTable& table) {
  table["matmul"] = {{"x1", "x2", "dtype", "precision"}, 2, Matmul};
  table["tensordot"] = {{"x1", "x2", "axes", "dtype", "precision"}, 2, TensorDot};
  table["vecdot"] = {{"x1", "x2", "axis"}, 2, VecDot};
}

}  // namespace tdsl::frontend
