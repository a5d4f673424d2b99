#include "frontend/lower/types.h"

#include "absl/algorithm/container.h"
#include "fmt/format.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/expressions.h"
#include "frontend/lower/operands.h"

namespace tdsl::frontend {
namespace {

// Splits the last dimension of `sharding`.
bool Place(Session& session, const syntax::Placement& placement, ir::Sharding& sharding) {
  if (placement.open) {
    session.Unsupported(placement.location, "leaving a placement to the compiler with '@?'");
    return false;
  }
  for (const auto& [name, location] : placement.axes) {
    const std::optional<int> axis = session.MeshAxisNamed(name);
    if (!axis) {
      session.Error(location, fmt::format("unknown mesh axis '{}'{}", name,
                                          ListChoices(name, session.MeshAxisNames(), "mesh axes")));
    } else if (absl::c_any_of(sharding.dims, [&](const auto& axes) {
                 return absl::c_linear_search(axes, *axis);
               })) {
      session.Error(location, fmt::format("mesh axis '{}' is used twice in this type", name));
    } else {
      sharding.dims.back().push_back(*axis);
    }
  }
  return sharding.dims.back().size() == placement.axes.size();
}

std::optional<Type> ResolveNamed(Frame& frame, const syntax::NamedType& named, const Site& site) {
  const Operand name = EvaluateOperand(frame, *named.name);
  if (IsUnsupported(name.value)) return std::nullopt;
  const std::optional<ir::DType> dtype = AsDType(site, name, std::nullopt);
  bool valid = dtype.has_value();
  if (valid && !named.arguments.empty()) {
    site.Error(fmt::format("{} takes no arguments in '<...>'", Name(*dtype)));
    valid = false;
  }
  Type type{.tensor = {dtype.value_or(ir::DType::kF32)}};
  ir::Sharding sharding;
  for (const syntax::Dimension& dimension : named.shape) {
    if (!dimension.size) {
      if (type.ellipsis)
        frame.session().Error(dimension.location, "a type may have only one '...'");
      valid &= !type.ellipsis;
      type.ellipsis = type.tensor.rank();
      continue;
    }
    const std::optional<ir::Dim> dim = AsSize(site, EvaluateOperand(frame, *dimension.size));
    valid &= dim.has_value();
    type.tensor.shape.push_back(dim.value_or(ir::Dim{}));
    sharding.dims.emplace_back();
    if (dimension.placement) valid &= Place(frame.session(), *dimension.placement, sharding);
  }
  if (!valid || !site.Check(type.tensor.shape)) return std::nullopt;
  if (absl::c_any_of(named.shape, [](const auto& d) { return d.placement.has_value(); })) {
    type.sharding = std::move(sharding);
  }
  return type;
}

std::string Describe(const Type& type) {
  if (type.members) return fmt::format("a tuple of {}", type.members->size());
  ir::TensorType shown = type.tensor;
  if (type.ellipsis) shown.shape.insert(shown.shape.begin() + *type.ellipsis, {0, "..."});
  return ir::Describe(shown);
}

// `type` with its `...` replaced by the dimensions of `actual` that it stands for.
Type ExpandEllipsis(Type type, const ir::Shape& actual) {
  const int64_t extra = std::ssize(actual) - type.tensor.rank();
  if (!type.ellipsis || extra < 0) return type;
  const auto first = actual.begin() + *type.ellipsis;
  type.tensor.shape.insert(type.tensor.shape.begin() + *type.ellipsis, first, first + extra);
  if (type.sharding) {
    type.sharding->dims.insert(type.sharding->dims.begin() + *type.ellipsis, extra, {});
  }
  return type;
}

// Nothing if `operand` has the type, else the end of the message.
std::optional<std::string> Difference(const Operand& operand, const ir::TensorType& type) {
  const ir::Shape& shape = ShapeOf(operand.value);
  if (!DTypeOf(operand.value) || shape.size() != type.shape.size()) return "";
  const auto [wanted, actual] = absl::c_mismatch(type.shape, shape);
  if (actual != shape.end()) {
    return fmt::format(": {} and {} differ", wanted->extent.bound(), actual->extent.bound());
  }
  if (DTypeOf(operand.value) == type.dtype || CanAdapt(operand.value, type.dtype))
    return std::nullopt;
  return CastAdvice(operand, type.dtype);
}

}  // namespace

std::optional<Type> ResolveType(Frame& frame, const syntax::Type& type) {
  if (const auto* named = type.As<syntax::NamedType>()) {
    return ResolveNamed(frame, *named, frame.At(type.location));
  }
  const auto* tuple = type.As<syntax::TupleType>();
  if (tuple == nullptr) {
    frame.session().Unsupported(type.location, "an array type");
    return std::nullopt;
  }
  std::vector<Type> members;
  for (const syntax::Field& member : tuple->members) {
    if (std::optional<Type> resolved = ResolveType(frame, *member.type)) {
      members.push_back(std::move(*resolved));
    }
  }
  if (members.size() < tuple->members.size()) return std::nullopt;
  // `-> (y: f32[N])` names a lone result.
  if (members.size() == 1 && !tuple->members[0].name.text.empty()) return std::move(members[0]);
  return Type{std::move(members)};
}

Value Conform(const Site& site, const Operand& operand, const Type& type, std::string_view what,
              const ir::Location& declared) {
  if (operand.value.Is<Poison>()) return Poison{};
  auto refuse = [&](const std::string& reason) {
    return site.session().Error(operand.location,
                                fmt::format("{} should be {}, but is {}{}", what, Describe(type),
                                            Describe(operand.value), reason),
                                {{declared, "its type is declared here"}});
  };
  if (type.members) {
    const auto* tuple = operand.value.As<Tuple>();
    if (!IsSequence(operand.value) || tuple->items().size() != type.members->size())
      return refuse("");
    std::vector<Value> items;
    for (const Operand& item : Items(operand)) {
      items.push_back(Conform(site, item, (*type.members)[items.size()],
                              fmt::format("item {} of {}", items.size(), what), declared));
    }
    return Pack(site, tuple->kind, std::move(items));
  }
  const Type expanded = ExpandEllipsis(type, ShapeOf(operand.value));
  if (const auto difference = Difference(operand, expanded.tensor)) return refuse(*difference);
  if (!operand.value.Is<Tensor>()) return Adapt(site, operand, type.tensor.dtype);

  Tensor tensor = *operand.value.As<Tensor>();
  Broadcast(tensor.type.shape, expanded.tensor.shape);  // Names the dimensions that have no name.
  if (!expanded.sharding) return tensor;
  return site.Wrap(site.builder().Add({ir::Reshard{*expanded.sharding}, {tensor.id}}, tensor.type));
}

}  // namespace tdsl::frontend
