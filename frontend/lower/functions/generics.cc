#include "frontend/lower/functions/generics.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "fmt/format.h"
#include "frontend/lower/expressions.h"
#include "frontend/lower/functions/manual.h"
#include "frontend/lower/operands.h"

namespace tdsl::frontend {
namespace {

// A value of the type of an array's items. Its tensors stand for nothing.
Value SampleItem(const Spread& spread) {
  return MapTensors(spread.item(), [](Tensor tensor) {
    tensor.type.shape.erase(tensor.type.shape.begin());
    return tensor;
  });
}

struct Inference {
  // Reports an argument of the wrong structure, which would leave names unbound.
  bool Match(const syntax::Type& type, const Operand& argument) {
    if (const auto* tuple = type.As<syntax::TupleType>()) {
      const std::vector<Operand> items = Items(argument);
      if (items.size() != tuple->members.size()) {
        return Refuse(type, argument, fmt::format("a tuple of {}", tuple->members.size()));
      }
      return std::ranges::equal(
          tuple->members, items,
          [&](const auto& member, const Operand& item) { return Match(*member.type, item); });
    }
    if (const auto* array = type.As<syntax::ArrayType>()) return MatchArray(type, *array, argument);
    const auto& named = *type.As<syntax::NamedType>();
    if (!named.shape.empty()) return MatchTensor(type, named, argument);
    if (const auto* record = argument.value.As<Record>()) Offer(*named.name, record->type);
    const Value name = Unbound(*named.name) ? None{} : EvaluateOperand(frame, *named.name).value;
    if (name.Is<Poison>()) return false;
    if (!name.Is<StructType>()) return MatchTensor(type, named, argument);
    return MatchStruct(type, *name.As<StructType>(), argument);
  }

  bool MatchArray(const syntax::Type& type, const syntax::ArrayType& array,
                  const Operand& argument) {
    if (const auto* spread = argument.value.As<Spread>()) {
      if (array.count.size) OfferSize(array.count, spread->count);
      return Match(*array.element, {SampleItem(*spread), argument.location});
    }
    if (!IsSequence(argument.value)) return Refuse(type, argument, "an array");
    const std::vector<Operand> items = Items(argument);
    if (array.count.size) OfferSize(array.count, {std::ssize(items)});
    return items.empty() || Match(*array.element, items[0]);
  }

  // A value does not record its struct's arguments, so they are inferred from its fields in turn.
  bool MatchStruct(const syntax::Type& type, StructType wanted, const Operand& argument) {
    const auto& [name, generics, fields] = *wanted.syntax;
    const auto* record = argument.value.As<Record>();
    if (record == nullptr || record->type.syntax != wanted.syntax) {
      return Refuse(type, argument, name.text);
    }
    const std::vector<syntax::Expr>& written = type.As<syntax::NamedType>()->arguments;
    if (written.size() != generics.size() || written.empty()) return true;
    const auto inside = std::make_unique<Frame>(frame.emitter, *wanted.unit);
    for (size_t i = 0; i < fields.size(); ++i) {
      Inference inner{*inside, generics, fmt::format("field '{}' of {}", fields[i].name.text, what),
                      use_weak};
      if (!inner.Match(*fields[i].type, {record->fields.items()[i], argument.location}))
        return false;
    }
    for (size_t i = 0; i < generics.size(); ++i) {
      if (const Binding* found = inside->FindLocal(generics[i].text))
        Offer(written[i], found->value);
    }
    return true;
  }

  bool MatchTensor(const syntax::Type& type, const syntax::NamedType& named,
                   const Operand& argument) {
    const ir::Shape& shape = ShapeOf(argument.value);
    const int64_t sizes =
        std::ranges::count_if(named.shape, [](auto& d) { return d.size != nullptr; });
    const bool open = sizes < named.shape.size();
    const std::optional<ir::DType> dtype = DTypeOf(argument.value);
    if (!dtype || shape.size() < sizes || (!open && shape.size() > sizes)) {
      if (sizes == 0) return Refuse(type, argument, open ? "a tensor" : "a scalar");
      return Refuse(
          type, argument,
          fmt::format("a tensor with {}{}", open ? "at least " : "", Count(sizes, "dimension")));
    }
    if (use_weak || !IsWeak(argument.value)) Offer(*named.name, *dtype);
    int64_t d = 0;
    int64_t covered_by_ellipsis = std::ssize(shape) - sizes;
    for (const syntax::Dimension& dimension : named.shape) {
      if (dimension.size) {
        OfferSize(dimension, shape[d++]);
      } else {
        d += std::exchange(covered_by_ellipsis, 0);
      }
    }
    return true;
  }

  bool Refuse(const syntax::Type& type, const Operand& argument, std::string_view expected) const {
    frame.session().Error(
        argument.location,
        fmt::format("{} should be {}, but is {}", what, expected, Describe(argument.value)),
        {{type.location, "its type is declared here"}});
    return false;
  }

  const syntax::Identifier* Unbound(const syntax::Expr& expr) const {
    const auto* name = expr.As<syntax::Name>();
    if (name == nullptr || frame.FindLocal(name->text) != nullptr) return nullptr;
    const auto generic = std::ranges::find(generics, name->text, &syntax::Identifier::text);
    return generic == generics.end() ? nullptr : &*generic;
  }

  // In a `manual` function, `N@model` is matched with a share of N.
  void OfferSize(const syntax::Dimension& dimension, ir::Dim dim) {
    ir::MeshAxes manual;
    for (int axis : frame.emitter.manual_axes) {
      const std::string& name = frame.session().module.mesh.axes[axis].name;
      if (dimension.placement &&
          std::ranges::count(dimension.placement->axes, name, &syntax::Identifier::text) > 0) {
        manual.push_back(axis);
      }
    }
    if (!manual.empty()) dim = WholeOf(frame.emitter, dim, manual).whole;
    const syntax::Identifier* generic = Unbound(*dimension.size);
    if (generic != nullptr && dim.name.empty()) dim.name = generic->text;
    Offer(*dimension.size, SizeValue(dim));
  }

  void Offer(const syntax::Expr& expr, Value value) {
    if (const syntax::Identifier* generic = Unbound(expr)) frame.Bind(*generic, std::move(value));
  }

  Frame& frame;
  std::span<const syntax::Identifier> generics;
  std::string what;
  bool use_weak;
};

}  // namespace

bool InferGenerics(Frame& frame, const Site& call, const Generic& callee,
                   std::span<const std::optional<Operand>> arguments) {
  if (callee.generics.empty()) return true;
  for (const bool use_weak : {false, true}) {
    bool matched = true;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const syntax::Field& parameter = callee.parameters[i];
      if (!parameter.type || !arguments[i]) continue;
      Inference inference{frame, callee.generics, fmt::format("argument '{}'", parameter.name.text),
                          use_weak};
      matched &= inference.Match(*parameter.type, *arguments[i]);
    }
    if (!matched) return false;
  }
  for (const syntax::Identifier& generic : callee.generics) {
    if (frame.FindLocal(generic.text) != nullptr) continue;
    if (MayBeAxes(callee.parameters, generic)) {
      frame.Bind(generic, Axes{.known = false});
      continue;
    }
    call.Error(
        fmt::format("cannot infer '{}' from the arguments of '{}'", generic.text, callee.name.text),
        {{generic.location, "it must stand alone in a parameter's type"}});
    return false;
  }
  return true;
}

bool MayBeAxes(std::span<const syntax::Field> parameters, const syntax::Identifier& generic) {
  syntax::Mentions mentions;
  for (const syntax::Field& parameter : parameters) {
    if (parameter.type) mentions.Add(*parameter.type);
  }
  return std::ranges::count(mentions.placed, generic.text, &syntax::Identifier::text) > 0;
}

}  // namespace tdsl::frontend
