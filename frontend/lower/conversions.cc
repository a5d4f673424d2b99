#include "frontend/lower/conversions.h"

#include <utility>

#include "fmt/format.h"
#include "fmt/ranges.h"
#include "frontend/lower/operands.h"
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
  if (!DTypeOf(operand.value)) {
    if (operand.value.Is<Tuple>())
      return site.session().Unsupported(operand.location, "making a tensor from a list");
    Mismatch(site, operand, "the argument of a cast", "a tensor or a number");
    return Poison{};
  }
  if (const auto* tensor = operand.value.As<Tensor>()) {
    return Tensor{site.builder().Convert(tensor->id, dtype), {dtype, tensor->type.shape}};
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

std::optional<std::pair<int64_t, int64_t>> Broadcast(ir::Shape& shape, const ir::Shape& other) {
  if (other.size() > shape.size()) {
    shape.insert(shape.begin(), other.begin(), other.end() - std::ssize(shape));
  }
  auto dim = shape.end() - std::ssize(other);
  for (const ir::Dim& theirs : other) {
    ir::Dim& ours = *dim++;
    if (ours == theirs ? ours.name.empty() : ours.extent == 1) {
      ours = theirs;
    } else if (ours != theirs && theirs.extent != 1) {
      return std::pair(ours.extent.bound(), theirs.extent.bound());
    }
  }
  return std::nullopt;
}

ir::NodeId LoadBroadcast(ir::ComputeBuilder& compute, const Value& value) {
  if (const auto* constant = value.As<Constant>()) {
    return compute.Constant(constant->dtype, constant->value);
  }
  const Tensor& tensor = *value.As<Tensor>();
  const ir::Space& space = compute.space();
  std::vector<ir::Index> indices;
  int axis = space.size() - tensor.type.rank();
  for (const ir::Dim& dim : tensor.type.shape) {
    indices.push_back(dim.extent == space.extent(axis) ? space.var(axis) : 0);
    ++axis;
  }
  return compute.Load(tensor.id, std::move(indices));
}

Value Fill(const Site& site, const Operand& operand, const ir::Shape& shape) {
  ir::Shape joint = shape;
  if (Broadcast(joint, ShapeOf(operand.value)) || joint != shape) {
    std::vector<int64_t> sizes;
    for (const ir::Dim& dim : shape) sizes.push_back(dim.extent.bound());
    return site.Error(fmt::format("cannot broadcast {} to {}", Describe(operand.value), sizes));
  }
  ir::ComputeBuilder compute = site.NewCompute(joint);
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
