// The built-in `pad`.

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "fmt/format.h"
#include "frontend/lower/builtins/builtins.h"
#include "frontend/lower/checks.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/indexing/pieces.h"
#include "frontend/lower/operands.h"
#include "frontend/lower/sizes.h"

namespace tdsl::frontend {
namespace {

using ir::Index;

// Of one dimension. A negative width removes elements.
struct Widths {
  Index before;
  Index after;
  int64_t interior = 0;  // Between each two elements.

  Index Spread(const Index& size) const { return size + AtLeastZero(size - 1) * interior; }
};

// One item for all of `count` axes, or one for each.
std::optional<std::vector<Operand>> ForEachAxis(const Site& site, const Operand& operand,
                                                bool is_list, size_t count, std::string_view what) {
  std::vector<Operand> items = is_list ? Items(operand) : std::vector{operand};
  if (items.size() == 1) items.resize(count, Operand(items[0]));
  if (items.size() == count) return items;
  site.Error(operand, fmt::format("{} has {}, but there {} {} to pad", what,
                                  Count(std::ssize(items), "item"), count == 1 ? "is" : "are",
                                  Count(static_cast<int64_t>(count), "dimension")));
  return std::nullopt;
}

std::optional<Widths> AsWidths(const Site& site, const Operand& pair, const Operand& interior) {
  const std::vector<Operand> sides = Items(pair);
  if (sides.empty() || sides.size() > 2) {
    return Mismatch(site, pair, "the padding of a dimension", "a width or (before, after)");
  }
  const std::optional<Index> before = AsIndex(site, sides.front(), "a width");
  const std::optional<Index> after = before ? AsIndex(site, sides.back(), "a width") : before;
  const std::optional<int64_t> gap =
      interior.value.Is<None>() ? 0 : AsInteger(site, interior, "'interior'");
  if (!before || !after || !gap) return std::nullopt;
  if (*gap < 0) return Mismatch(site, interior, "'interior'", "at least 0");
  return Widths{*before, *after, *gap};
}

// For each dimension of `x`.
std::optional<std::vector<Widths>> ReadWidths(const Site& site, int rank, const Operand& widths,
                                              const Operand& interior, const Operand& axis) {
  const std::optional<std::vector<int>> axes = AxesOrAll(site, axis, rank);
  if (!axes) return std::nullopt;
  const bool is_nested =
      absl::c_any_of(Items(widths), [](const Operand& item) { return IsSequence(item.value); });
  const auto pairs = ForEachAxis(site, widths, is_nested, axes->size(), "'pad_width'");
  const auto gaps = ForEachAxis(site, interior, true, axes->size(), "'interior'");
  if (!pairs || !gaps) return std::nullopt;
  std::vector<Widths> all(rank);
  for (size_t i = 0; i < axes->size(); ++i) {
    const std::optional<Widths> one = AsWidths(site, (*pairs)[i], (*gaps)[i]);
    if (!one) return std::nullopt;
    all[(*axes)[i]] = *one;
  }
  return all;
}

Value PadWithValue(const Site& site, const Tensor& x, const ir::Shape& shape,
                   std::span<const Widths> widths, const Operand& given) {
  Value value = given.value.Is<None>()
                    ? CastConstant(Integer{0}, x.type.dtype)
                    : AsBroadcast(site, given, {x.type.dtype}, "'constant_values'");
  if (value.Is<Poison>()) return value;
  ir::ComputeBuilder compute = site.NewCompute(shape);
  std::vector<Index> indices;
  std::vector<Index> guards;
  for (int d = 0; d < x.type.rank(); ++d) {
    const Index offset = compute.space().var(d) - widths[d].before;
    indices.push_back(FloorDiv(offset, widths[d].interior + 1));
    guards.push_back(-Mod(offset, widths[d].interior + 1));
  }
  const ir::NodeId outside = LoadBroadcast(compute, value);
  return site.Map(compute, compute.LoadOr(x.id, std::move(indices), outside, std::move(guards)));
}

// The subscript at `offset` from the first of `size` elements.
Pieces Extend(const Session& session, std::string_view mode, const Index& offset, const Index& size,
              const ir::Space& space) {
  const int gap = mode == "reflect" ? 0 : 1;  // Whether the mirror stands beyond the edge.
  const Index period = AtLeastZero(2 * (size - 1 + gap));
  const Index folded = Min(Mod(offset, period), period - gap - Mod(offset, period));
  // Each side: where it applies, its subscript, and that for padding wider than the tensor.
  struct Side {
    Index guard, near, far;
  };
  std::vector<Side> sides = {{-1 - offset, -gap - offset, folded},
                             {offset - size, 2 * size - 2 + gap - offset, folded}};
  if (mode == "edge") sides = {{-1 - offset, 0, 0}, {offset - size, size - 1, size - 1}};
  if (mode == "wrap") {
    const Index turned = Mod(offset, size);
    sides = {{-1 - offset, offset + size, turned}, {offset - size, offset - size, turned}};
  }
  Pieces pieces = {{offset, Unproved(session, {{offset, size - 1 - offset}}, space)}};
  for (const Side& side : sides) {
    if (IsProved(session, -1 - side.guard, space)) continue;
    auto holds = [&](const Index& g) {
      return Follows(session, g, {{side.guard, size - 1}}, space);
    };
    const bool is_near = holds(side.near) && holds(size - 1 - side.near);
    pieces.push_back({is_near ? side.near : side.far, {side.guard, size - 1}});
  }
  return pieces;
}

// The arguments are x, pad_width, mode, constant_values, interior and axis.
Value Pad(const Site& site, const Tensor& x, Arguments args) {
  const auto mode =
      AsWord(site, args[2], "'mode'", {"constant", "edge", "reflect", "symmetric", "wrap"});
  if (!mode) return Poison{};
  for (const Operand& extra : args.subspan(3, 2)) {
    if (mode == "constant" || extra.value.Is<None>()) continue;
    return site.Error(extra, "this goes only with mode = \"constant\"");
  }
  const auto widths = ReadWidths(site, x.type.rank(), args[1], args[4], args[5]);
  if (!widths) return Poison{};

  ir::Shape shape = x.type.shape;
  std::vector<int> padded;
  for (int d = 0; d < x.type.rank(); ++d) {
    const Widths& width = (*widths)[d];
    if (width.before == 0 && width.after == 0 && width.interior == 0) continue;
    padded.push_back(d);
    const Index& size = x.type.shape[d].extent;
    const Index total = width.before + width.Spread(size) + width.after;
    if (!Require(site, total, total, d, "the padding leaves {0} elements along axis {1}") ||
        (mode != "constant" && !Require(site, Max(size - 1, -total), size, d,
                                        "cannot extend the {0} elements along axis {1}"))) {
      return Poison{};
    }
    shape[d] = {AtLeastZero(total)};
  }
  if (!site.Check(shape)) return Poison{};
  if (mode == "constant") return PadWithValue(site, x, shape, *widths, args[3]);
  return Remap(site, x, shape, padded, [&](ir::ComputeBuilder& compute, int d) {
    const Index offset = compute.space().var(d) - (*widths)[d].before;
    return Extend(site.session(), *mode, offset, x.type.shape[d].extent, compute.space());
  });
}

}  // namespace

void AddPadding(BuiltinTable& table) {
  table["pad"] = {
      {"x", "pad_width", "mode", "constant_values", "interior", "axis"}, 2, OnTensor(Pad)};
}

}  // namespace tdsl::frontend
