#include "frontend/lower/value.h"

#include "absl/functional/overload.h"
#include "fmt/format.h"

namespace tdsl::frontend {

using ir::DType;

Constant Bool(bool value) { return {DType::kBool, ir::Scalar::Integer(value ? 1 : 0)}; }

Tuple MakeTuple(Tuple::Kind kind, std::vector<Value> items) {
  int64_t total = std::ssize(items);
  for (const Value& item : items) total += item.Is<Tuple>() ? item.As<Tuple>()->total_items : 0;
  return {kind, std::make_shared<const std::vector<Value>>(std::move(items)), total};
}

std::optional<DType> DTypeOf(const Value& value) {
  if (value.Is<Integer>()) return DType::kI32;
  if (value.Is<Real>()) return DType::kF32;
  if (const auto* constant = value.As<Constant>()) return constant->dtype;
  if (const auto* tensor = value.As<Tensor>()) return tensor->type.dtype;
  if (const auto* element = value.As<Element>()) return element->dtype;
  return std::nullopt;
}

bool IsWeak(const Value& value) {
  const auto* element = value.As<Element>();
  return value.Is<Integer>() || value.Is<Real>() || (element != nullptr && element->wide);
}

bool IsSequence(const Value& value) {
  return value.Is<Tuple>() && value.As<Tuple>()->kind != Tuple::Kind::kRange;
}

bool IsUnsupported(const Value& value) {
  return value.Is<Poison>() && value.As<Poison>()->unsupported;
}

const ir::Shape& ShapeOf(const Value& value) {
  static const ir::Shape kScalar;
  return value.Is<Tensor>() ? value.As<Tensor>()->type.shape : kScalar;
}

std::optional<__int128> KnownInteger(const Value& value) {
  if (const auto* integer = value.As<Integer>()) return integer->value;
  const auto* constant = value.As<Constant>();
  if (constant == nullptr || !IsInteger(constant->dtype)) return std::nullopt;
  if (IsSignedInteger(constant->dtype)) return constant->value.as_signed();
  return constant->value.as_unsigned();
}

std::optional<bool> KnownBool(const Value& value) {
  const auto* constant = value.As<Constant>();
  if (constant == nullptr || constant->dtype != DType::kBool) return std::nullopt;
  return constant->value.as_signed() != 0;
}

void ForEachTensor(const Value& value, absl::FunctionRef<void(const Tensor&)> visit) {
  if (const auto* tensor = value.As<Tensor>()) visit(*tensor);
  if (const auto* tuple = value.As<Tuple>()) {
    for (const Value& item : tuple->items()) ForEachTensor(item, visit);
  }
}

Value MapTensors(const Value& value, absl::FunctionRef<Tensor(const Tensor&)> replace) {
  if (const auto* tensor = value.As<Tensor>()) return replace(*tensor);
  const auto* tuple = value.As<Tuple>();
  if (tuple == nullptr) return value;
  std::vector<Value> items;
  for (const Value& item : tuple->items()) items.push_back(MapTensors(item, replace));
  return MakeTuple(tuple->kind, std::move(items));
}

std::string Describe(const Value& value) {
  const auto describe = absl::Overload{
      [](Poison) { return std::string("an error"); },
      [](None) { return std::string("None"); },
      [](const Integer& integer) { return fmt::format("the integer {}", integer.value); },
      [](Real real) {
        const std::string text = fmt::to_string(real.value);
        return fmt::format("the float {}{}", text,
                           text.find_first_of(".en") == std::string::npos ? ".0" : "");
      },
      [](Constant constant) { return std::string(Name(constant.dtype)); },
      [](const Tensor& tensor) { return ir::Describe(tensor.type); },
      [](const Element& element) {
        if (!element.wide) return std::string(Name(element.dtype));
        return std::string(IsFloat(element.dtype) ? "a float" : "an index");
      },
      [](const Tuple& tuple) {
        if (tuple.kind == Tuple::Kind::kRange) return std::string("a range");
        return fmt::format("a {} of {}", tuple.kind == Tuple::Kind::kList ? "list" : "tuple",
                           tuple.items().size());
      },
      [](DType dtype) { return fmt::format("the type {}", Name(dtype)); },
      [](const std::string&) { return std::string("a string"); },
      [](UserFunction) { return std::string("a function"); },
      [](const Builtin*) { return std::string("a built-in function"); },
      [](Unit*) { return std::string("a module"); },
  };
  return std::visit(describe, value.kind);
}

std::string Fingerprint(const Value& value) {
  const auto details = absl::Overload{
      [](const Integer& integer) { return integer.name; },
      [](Constant constant) { return fmt::to_string(constant.value.as_unsigned()); },
      [](const Tensor& tensor) {
        std::string extents;
        for (const ir::Dim& dim : tensor.type.shape)
          extents += fmt::format("{} ", dim.extent.bound());
        return extents;
      },
      [](const Tuple& tuple) {
        std::string items;
        for (const Value& item : tuple.items()) items += Fingerprint(item);
        return items;
      },
      [](const std::string& text) { return fmt::format("{:?}", text); },
      [](UserFunction function) { return fmt::to_string(fmt::ptr(function.syntax)); },
      [](const Builtin* builtin) { return fmt::to_string(fmt::ptr(builtin)); },
      [](Unit* unit) { return fmt::to_string(fmt::ptr(unit)); },
      [](const auto&) { return std::string(); },
  };
  return fmt::format("{}({})", Describe(value), std::visit(details, value.kind));
}

}  // namespace tdsl::frontend
