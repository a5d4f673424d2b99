#include "frontend/lower/value.h"

#include "absl/functional/overload.h"
#include "fmt/format.h"
#include "fmt/ranges.h"

namespace tdsl::frontend {

using ir::DType;

Constant Bool(bool value) { return {DType::kBool, ir::Scalar::Integer(value ? 1 : 0)}; }

Tuple MakeTuple(Tuple::Kind kind, std::vector<Value> items) {
  int64_t total = std::ssize(items);
  for (const Value& item : items) total += Parts(item) ? Parts(item)->total_items : 0;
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

const Tuple* Parts(const Value& value) {
  if (const auto* record = value.As<Record>()) return &record->fields;
  if (const auto* spread = value.As<Spread>()) return &spread->stacked;
  if (const auto* walk = value.As<Walk>()) return &walk->arguments;
  const auto* function = value.As<UserFunction>();
  return function != nullptr && function->captured ? &*function->captured : value.As<Tuple>();
}

Value WithParts(Value value, std::vector<Value> parts) {
  auto& tuple = const_cast<Tuple&>(*Parts(value));  // It is within our own copy.
  tuple = MakeTuple(tuple.kind, std::move(parts));
  return value;
}

void ForEachLeaf(const Value& value, absl::FunctionRef<void(const Value&)> visit) {
  const Tuple* parts = Parts(value);
  if (parts == nullptr) return visit(value);
  for (const Value& part : parts->items()) ForEachLeaf(part, visit);
}

Value MapLeaves(const Value& value, absl::FunctionRef<Value(const Value&)> replace) {
  const Tuple* parts = Parts(value);
  if (parts == nullptr) return replace(value);
  std::vector<Value> mapped;
  for (const Value& part : parts->items()) mapped.push_back(MapLeaves(part, replace));
  return WithParts(value, std::move(mapped));
}

void ForEachTensor(const Value& value, absl::FunctionRef<void(const Tensor&)> visit) {
  ForEachLeaf(value, [&](const Value& leaf) {
    if (leaf.Is<Tensor>()) visit(*leaf.As<Tensor>());
  });
}

Value MapTensors(const Value& value, absl::FunctionRef<Tensor(const Tensor&)> replace) {
  return MapLeaves(value, [&](const Value& leaf) {
    return leaf.Is<Tensor>() ? replace(*leaf.As<Tensor>()) : leaf;
  });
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
      [](const UserFunction&) { return std::string("a function"); },
      [](Absent) { return std::string("nothing"); },
      [](StructType type) { return fmt::format("the struct {}", type.syntax->name.text); },
      [](const Record& record) { return record.type.syntax->name.text; },
      [](const Spread& spread) {
        return fmt::format("an array of {}", spread.count.extent.bound());
      },
      [](const Walk&) { return std::string("something to loop over"); },
      [](const Axes&) { return std::string("a mesh axis"); },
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
      [](StructType type) { return fmt::to_string(fmt::ptr(type.syntax)); },
      [](const Record& record) { return fmt::to_string(fmt::ptr(record.type.syntax)); },
      [](const Walk& walk) { return fmt::to_string(static_cast<int>(walk.kind)); },
      [](const Axes& axes) { return fmt::format("{} {}", axes.known, fmt::join(axes.axes, " ")); },
      [](const std::string& text) { return fmt::format("{:?}", text); },
      [](const UserFunction& function) { return fmt::to_string(fmt::ptr(function.syntax)); },
      [](const Builtin* builtin) { return fmt::to_string(fmt::ptr(builtin)); },
      [](Unit* unit) { return fmt::to_string(fmt::ptr(unit)); },
      [](const auto&) { return std::string(); },
  };
  std::string text = std::visit(details, value.kind);
  if (const Tuple* parts = Parts(value)) {
    for (const Value& part : parts->items()) text += Fingerprint(part);
  }
  return fmt::format("{}({})", Describe(value), text);
}

}  // namespace tdsl::frontend
