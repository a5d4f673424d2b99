#include "ir/verifier/checker.h"

#include <algorithm>
#include <vector>

#include "absl/algorithm/container.h"

namespace tdsl::ir::verifier {
namespace {

// Small enough that neither an offset in bytes nor an Index overflows.
constexpr int64_t kMaxElements = int64_t{1} << 59;

// A point of `space` where the terms of `index` are high, or low for a negative `direction`. For an
// affine index over constant extents it is the extreme. There is none if an extent is empty there.
std::optional<std::vector<int64_t>> Corner(const Index& index, int direction, const Space& space,
                                           const Device& device) {
  std::vector<bool> at_end(space.size(), direction > 0);
  for (const Term& term : index.terms()) {
    Index(term).ForEachVar([&](const Var& var) {
      if (var.kind == Var::Kind::kAxis) at_end[var.id] = (term.coefficient > 0) == (direction > 0);
    });
  }
  std::vector<int64_t> point;
  for (int axis = 0; axis < space.size(); ++axis) {
    const int64_t extent = space.extent(axis).Evaluate(device, point);
    if (extent <= 0) return std::nullopt;
    point.push_back(at_end[axis] ? extent - 1 : 0);
  }
  return point;
}

bool UsesSymbols(const Index& index) { return index.Uses(Var::Kind::kSymbol); }

// With the symbols at values that tell them from their bounds, and mostly from one another.
int64_t EvaluateMidway(const Index& index) {
  return index.Evaluate([](const Var& var) {
    return var.kind == Var::Kind::kSymbol
               ? (var.bound / 2 + var.id) % std::max<int64_t>(var.bound, 1)
               : 0;
  });
}

}  // namespace

absl::Status Signature::Expect(size_t operand_count, size_t result_count) const {
  TDSL_REQUIRE(operands.size() == operand_count, "the number of operands is {}, not {}",
               operands.size(), operand_count);
  TDSL_REQUIRE(results.size() == result_count, "the number of results is {}, not {}",
               results.size(), result_count);
  return absl::OkStatus();
}

Checker::Checker(const Module& module, SymbolScope& symbols) : module_(module), symbols_(symbols) {
  for (const Mesh::Axis& axis : mesh().axes) {
    samples_[0].push_back(0);
    samples_[1].push_back(axis.size - 1);
  }
}

absl::Status Checker::CheckVar(const Var& var, const Space& space, int visible,
                               std::span<const Node> nodes) const {
  if (var.kind == Var::Kind::kSymbol) return symbols_.Use(var);
  if (var.kind == Var::Kind::kAxis) {
    TDSL_REQUIRE(var.id >= 0 && var.id < visible, "axis {} cannot be used here", var.id);
    // Giving a symbol its value shrinks extents, and leaves the variables as they were.
    TDSL_REQUIRE(var.bound >= space.extent(var.id).bound(),
                 "a variable for axis {} has bound {}, not {}", var.id, var.bound,
                 space.extent(var.id).bound());
  } else if (var.kind == Var::Kind::kDevice) {
    TDSL_REQUIRE(
        var.id >= 0 && var.id < std::ssize(mesh().axes) && var.bound == mesh().axes[var.id].size,
        "a device coordinate does not match mesh axis {}", var.id);
  } else {
    TDSL_REQUIRE(var.id >= 0 && var.id < std::ssize(nodes),
                 "an index uses a node that is not before it");
    TDSL_REQUIRE(IsInteger(nodes[var.id].dtype), "an index uses a node of type {}",
                 Name(nodes[var.id].dtype));
    TDSL_REQUIRE(var.low < var.bound, "a node is clamped into an empty range");
  }
  return absl::OkStatus();
}

absl::Status Checker::CheckIndex(const Index& index, const Space& space, int visible,
                                 std::span<const Node> nodes) const {
  absl::Status status;
  index.ForEachVar([&](const Var& var) { status.Update(CheckVar(var, space, visible, nodes)); });
  return status;
}

absl::Status Checker::CheckType(const TensorType& type) const {
  int64_t room = kMaxElements;
  for (const Dim& dim : type.shape) {
    ABSL_RETURN_IF_ERROR(CheckIndex(dim.extent));
    const Range range = dim.extent.range();
    const auto is_natural = [&](const Device& device) { return dim.extent.Evaluate(device) >= 0; };
    TDSL_REQUIRE(range.low >= 0 || (UsesSymbols(dim.extent) ? range.high >= 0
                                                            : absl::c_all_of(samples_, is_natural)),
                 "{} has a negative size", Describe(type));
    room /= std::max<int64_t>(range.high, 1);
  }
  TDSL_REQUIRE(room > 0, "{} is too large", Describe(type));
  return absl::OkStatus();
}

absl::Status Checker::CheckAxes(const MeshAxes& axes, MeshAxes& used) const {
  for (int axis : axes) {
    TDSL_REQUIRE(axis >= 0 && axis < std::ssize(mesh().axes), "there is no mesh axis {}", axis);
    TDSL_REQUIRE(!absl::c_linear_search(used, axis), "mesh axis '{}' is used twice",
                 mesh().axes[axis].name);
    used.push_back(axis);
  }
  return absl::OkStatus();
}

absl::Status Checker::CheckSharding(const Sharding& sharding, const TensorType& type) const {
  TDSL_REQUIRE(sharding.dims.size() == type.shape.size(), "a sharding of {} has rank {}",
               Describe(type), sharding.dims.size());
  MeshAxes used;
  for (const MeshAxes& axes : sharding.dims) ABSL_RETURN_IF_ERROR(CheckAxes(axes, used));
  return CheckAxes(sharding.partial, used);
}

absl::Status Checker::CheckSpace(const Space& space) const {
  TDSL_REQUIRE(space.parallel >= 0 && space.parallel <= space.size(),
               "{} of {} axes are said to be parallel", space.parallel, space.size());
  MeshAxes used;
  for (int axis = 0; axis < space.size(); ++axis) {
    const int visible = axis < space.parallel ? 0 : space.parallel;
    ABSL_RETURN_IF_ERROR(CheckIndex(space.extent(axis), space, visible));
    TDSL_REQUIRE(!partitioned() || space.axes[axis].split.empty(),
                 "axis {} is still split after partitioning", axis);
    ABSL_RETURN_IF_ERROR(CheckAxes(space.axes[axis].split, used));
  }
  return absl::OkStatus();
}

bool Checker::MayEqual(const Index& a, const Index& b) const {
  const auto agree = [&](const Device& device) { return a.Evaluate(device) == b.Evaluate(device); };
  return a == b || (absl::c_all_of(samples_, agree) && EvaluateMidway(a) == EvaluateMidway(b));
}

bool Checker::MayEqual(const TensorType& a, const TensorType& b) const {
  return a.dtype == b.dtype && absl::c_equal(a.shape, b.shape, [&](const Dim& x, const Dim& y) {
           return MayEqual(x.extent, y.extent);
         });
}

absl::Status Checker::Expect(std::string_view what, const TensorType& actual,
                             const TensorType& expected) const {
  TDSL_REQUIRE(MayEqual(actual, expected), "{} has type {}, not {}", what, Describe(actual),
               Describe(expected));
  return absl::OkStatus();
}

std::optional<int64_t> Checker::FindOutside(const Index& index, const Space& space,
                                            const Index& extent) const {
  const Range range = index.range();
  if (range.low >= 0 && range.high < extent.range().low) return std::nullopt;
  if (const std::optional<int> axis = index.AsAxis(); axis && space.extent(*axis) == extent) {
    return std::nullopt;
  }
  // The values that symbols and data really take may be far fewer than their ranges.
  const auto is_unknown = [](const Axis& axis) { return UsesSymbols(axis.dim.extent); };
  if (index.Uses(Var::Kind::kNode) || UsesSymbols(index) || UsesSymbols(extent) ||
      absl::c_any_of(space.axes, is_unknown)) {
    return std::nullopt;
  }
  for (const Device& device : samples_) {
    for (int direction : {-1, 1}) {
      const std::optional<std::vector<int64_t>> point = Corner(index, direction, space, device);
      if (!point) continue;
      const int64_t value = index.Evaluate(device, *point);
      if (value < 0 || value >= extent.Evaluate(device)) return value;
    }
  }
  return std::nullopt;
}

}  // namespace tdsl::ir::verifier
