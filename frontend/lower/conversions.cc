#include "frontend/lower/conversions.h"

#include <utility>
#include <vector>

#include "fmt/format.h"
#include "fmt/ranges.h"
#include "frontend/lower/builtins/joining.h"
#include "frontend/lower/checks.h"
#include "frontend/lower/operands.h"
#include "frontend/lower/scalar_forms.h"
#include "frontend/lower/sizes.h"
#include "ir/scalar_eval.h"

namespace tdsl::frontend {
namespace {

using ir::DType;

ir::NodeId CastElement(ir::ComputeBuilder& elements, const Element& element, DType dtype) {
  // Only an Index knows its range, so other integer arithmetic may have wrapped in 32 bits.
  const bool may_wrap = IsInteger(element.dtype) && !element.index && IsInexact(dtype);
  const bool widen = element.wide && (SizeOf(PartOf(dtype)) == 8 || may_wrap);
  return elements.Cast(widen ? *element.wide : element.node, dtype);
}

Value CastAtRunTime(const Site& site, const Value& value, DType dtype) {
  if (const auto* tensor = value.As<Tensor>()) {
    return Tensor{site.builder().Convert(tensor->id, dtype), {dtype, tensor->type.shape}};
  }
  ir::ComputeBuilder compute = site.NewCompute();
  return site.Map(compute, NumberNode(compute, value, dtype));
}

// Reports an operand that does not broadcast to `shape`, and names the dimensions that it can.
bool Stretches(const Site& site, const Operand& operand, ir::Shape& shape) {
  const ir::Shape& own = ShapeOf(operand.value);
  bool fits = own.size() <= shape.size();
  for (size_t d = 0; fits && d < own.size(); ++d) {
    ir::Dim& target = shape[shape.size() - own.size() + d];
    fits = IsUnit(own[d]) || MayBeEqual(own[d].extent, target.extent);
    if (own[d] == target) target = JointDim(target, own[d]);
  }
  if (fits) {
    CheckBroadcast(site, operand.value, shape);
    return true;
  }
  std::vector<std::string> sizes;
  for (const ir::Dim& dim : shape) sizes.push_back(SizeText(site.session(), dim.extent));
  site.Error(
      fmt::format("cannot broadcast {} to [{}]", Describe(operand.value), fmt::join(sizes, ", ")));
  return false;
}

}  // namespace

bool CanAdapt(const Value& value, DType dtype) {
  if (!IsWeak(value) || dtype == DType::kBool) return false;
  return IsInexact(dtype) || DTypeOf(value) != DType::kF32;
}

Value Adapt(const Site& site, const Operand& operand, DType dtype) {
  if (!IsWeak(operand.value)) return operand.value;
  Value typed = Cast(site, operand, dtype);
  const auto* integer = operand.value.As<Integer>();
  if (integer != nullptr && IsInteger(dtype) && KnownInteger(typed) != integer->value) {
    return site.Error(operand, fmt::format("{} does not fit in {}", integer->value, Name(dtype)));
  }
  return typed;
}

Value Cast(const Site& site, const Operand& operand, DType dtype) {
  if (IsSequence(operand.value)) return TensorFromList(site, operand, dtype);
  if (!DTypeOf(operand.value)) {
    Mismatch(site, operand, "the argument of a cast", "a tensor or a number");
    return Poison{};
  }
  if (operand.value.Is<Tensor>() || IsRunTimeWeak(operand.value)) {
    const Value result = CastAtRunTime(site, operand.value, dtype);
    RecordForm(site.emitter, result, ir::ScalarOp::kCast, {&operand, 1});
    return result;
  }
  if (const auto* element = operand.value.As<Element>()) {
    // An integer type that holds every value of an index leaves it fit to be a subscript.
    const bool exact = element->index && (dtype == DType::kI64 || dtype == element->dtype);
    return Element{.dtype = dtype,
                   .node = CastElement(*site.emitter.elements, *element, dtype),
                   .index = exact ? element->index : std::nullopt,
                   .is_cast = true};
  }
  return CastConstant(operand.value, dtype);
}

Constant CastConstant(const Value& number, DType dtype) {
  Constant source{};
  if (const auto* integer = number.As<Integer>()) {
    const auto low_bits = static_cast<int64_t>(integer->value);
    source = low_bits == integer->value || IsInteger(dtype)
                 ? Constant{DType::kI64, ir::Scalar::Integer(low_bits)}
                 : Constant{DType::kF64, ir::Scalar::Float(static_cast<double>(integer->value))};
  } else if (const auto* real = number.As<Real>()) {
    source = {DType::kF64, ir::Scalar::Float(real->value)};
  } else {
    source = *number.As<Constant>();
  }
  return {dtype, ir::Convert(source.value, source.dtype, dtype)};
}

std::string CastAdvice(const Operand& operand, DType dtype) {
  return fmt::format("; write {}({})", Name(dtype), operand.Spelling());
}

bool CheckElementType(const Site& site, const Operand& operand, DType dtype,
                      std::string_view what) {
  const Value& value = operand.value;
  if (IsWeak(value) ? CanAdapt(value, dtype) : DTypeOf(value) == dtype) return true;
  if (value.Is<Poison>()) return false;
  site.Error(operand,
             fmt::format("{} must be {}, but this is {}{}", what, Name(dtype), Describe(value),
                         DTypeOf(value) ? CastAdvice(operand, dtype) : ""));
  return false;
}

std::optional<std::pair<ir::Index, ir::Index>> Broadcast(ir::Shape& shape, const ir::Shape& other) {
  if (other.size() > shape.size()) {
    shape.insert(shape.begin(), other.begin(), other.end() - std::ssize(shape));
  }
  auto dim = shape.end() - std::ssize(other);
  for (const ir::Dim& theirs : other) {
    ir::Dim& ours = *dim++;
    if (ours != theirs && (IsUnit(ours) || IsUnit(theirs))) {
      if (IsUnit(ours) && theirs.extent != 1) ours = theirs;
    } else if (MayBeEqual(ours.extent, theirs.extent)) {
      ours = JointDim(ours, theirs);
    } else {
      return std::pair(ours.extent, theirs.extent);
    }
  }
  return std::nullopt;
}

void CheckBroadcast(const Site& site, const Value& value, const ir::Shape& shape) {
  auto target = shape.end() - std::ssize(ShapeOf(value));
  for (const ir::Dim& dim : ShapeOf(value)) {
    const ir::Index& size = target->extent;
    if (dim != *target && dim.extent != 1) {
      const std::vector<ir::Index> guards = IsUnit(dim)
                                                ? std::vector{dim.extent - Min(size, 1)}
                                                : std::vector{dim.extent - size, size - dim.extent};
      CheckSizes(site, guards, size, dim.extent,
                 fmt::format("cannot broadcast {}: {{0}} and {{1}} differ", Describe(value)));
    }
    ++target;
  }
}

Value AsBroadcast(const Site& site, const Operand& operand, const ir::TensorType& type,
                  std::string_view what) {
  if (operand.value.Is<Element>()) {
    Mismatch(site, operand, what, "a tensor or a number, not one element of index notation");
    return Poison{};
  }
  ir::Shape shape = type.shape;
  const bool fits = CheckElementType(site, operand, type.dtype, what) &&
                    Stretches({site.emitter, operand.location}, operand, shape);
  return fits ? Adapt(site, operand, type.dtype) : Poison{};
}

ir::NodeId LoadBroadcast(ir::ComputeBuilder& compute, const Value& value) {
  return LoadBroadcast(compute, value, compute.space().vars());
}

ir::NodeId LoadBroadcast(ir::ComputeBuilder& compute, const Value& value,
                         std::span<const ir::Index> position) {
  if (const auto* constant = value.As<Constant>()) {
    return compute.Constant(constant->dtype, constant->value);
  }
  const Tensor& tensor = *value.As<Tensor>();
  position = position.last(tensor.type.rank());
  std::vector<ir::Index> indices;
  bool is_inside = true;
  for (int d = 0; d < tensor.type.rank(); ++d) {
    const ir::Index& size = tensor.type.shape[d].extent;
    const std::optional<int> axis = position[d].AsAxis();
    const bool matches = axis && compute.space().extent(*axis) == size;
    indices.push_back(matches || !IsUnit(tensor.type.shape[d]) ? position[d] : 0);
    is_inside &= matches || size == 1;
  }
  if (is_inside) return compute.Load(tensor.id, std::move(indices));
  return compute.LoadOr(tensor.id, std::move(indices), compute.Number(tensor.type.dtype, 0));
}

ir::NodeId NumberNode(ir::BodyBuilder& body, const Value& number, DType dtype) {
  const bool is_wide = SizeOf(PartOf(dtype)) == 8;
  if (const auto* size = number.As<Size>()) {
    const DType own = is_wide ? DType::kI64 : PositionType(size->index);
    return body.Cast(body.Position(own, size->index), dtype);
  }
  const auto* formula = number.As<Formula>();
  if (formula == nullptr) return body.Constant(dtype, CastConstant(number, dtype).value);
  std::vector<ir::NodeId> copies;
  for (ir::Node node : formula->body->nodes) {
    node.Renumber(copies);
    copies.push_back(body.Add(std::move(node)));
  }
  const int yield = is_wide || IsInteger(formula->dtype) ? 1 : 0;
  return body.Cast(copies[formula->body->yields[yield]], dtype);
}

Value Fill(const Site& site, const Operand& operand, const ir::Shape& shape) {
  ir::Shape named = shape;
  if (!Stretches(site, operand, named)) return Poison{};
  ir::ComputeBuilder compute = site.NewCompute(named);
  return site.Map(compute, LoadBroadcast(compute, operand.value));
}

Element IndexElement(Emitter& emitter, ir::Index index, int size) {
  const DType dtype = PositionType(index);
  return {dtype, emitter.elements->Position(dtype, index),
          emitter.elements->Position(DType::kI64, index), std::move(index), size};
}

std::optional<ir::NodeId> AsNode(const Site& site, const Operand& operand, DType dtype) {
  if (!ShapeOf(operand.value).empty()) {
    site.Error(operand, fmt::format("index notation works on single elements, but this is {}; give "
                                    "it subscripts",
                                    Describe(operand.value)));
    return std::nullopt;
  }
  if (IsRunTimeWeak(operand.value)) return NumberNode(*site.emitter.elements, operand.value, dtype);
  const Value typed = Adapt(site, operand, dtype);
  if (typed.Is<Poison>()) return std::nullopt;
  if (const auto* element = typed.As<Element>()) return element->node;
  return LoadBroadcast(*site.emitter.elements, typed);
}

std::optional<ir::NodeId> ApplyInType(const Site& site, ir::ScalarOp op,
                                      std::span<const Operand> operands, DType dtype) {
  absl::InlinedVector<ir::NodeId, 3> args;
  for (const Operand& operand : operands) {
    const std::optional<ir::NodeId> node = AsNode(site, operand, dtype);
    if (!node) return std::nullopt;
    args.push_back(*node);
  }
  return site.emitter.elements->Call(op, std::move(args));
}

DType PositionType(const ir::Index& index) {
  const auto [low, high] = index.range();
  // The highest value is left for the identity of argmax.
  return std::in_range<int32_t>(low) && std::in_range<int32_t>(high + 1) ? DType::kI32
                                                                         : DType::kI64;
}

}  // namespace tdsl::frontend
