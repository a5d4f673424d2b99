#include "frontend/lower/weak_arithmetic.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "frontend/limits.h"
#include "frontend/lower/conversions.h"
#include "ir/scalar_eval.h"

namespace tdsl::frontend {
namespace {

using ir::DType;
using ir::ScalarOp;
using Wide = __int128;

// Integers at compile time are exact. They stay below this, so that a sum cannot overflow.
constexpr int kIntegerBits = 120;
constexpr Wide kTooLarge = Wide{1} << kIntegerBits;

Wide Multiply(Wide a, Wide b) {
  Wide product = 0;
  return __builtin_mul_overflow(a, b, &product) ? kTooLarge : product;
}

Wide Power(Wide base, Wide exponent) {
  // Past this only the exponent's parity can matter.
  if (exponent > kIntegerBits) exponent = kIntegerBits + exponent % 2;
  Wide power = 1;
  for (; exponent > 0; --exponent) power = Multiply(power, base);
  return power;
}

Wide FloorDivide(Wide a, Wide b) {
  if (b == 0) return 0;
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

// clang-format off
Wide FoldIntegers(ScalarOp op, Wide a, Wide b) {
  switch (op) {
    case ScalarOp::kNegative: return -a;
    case ScalarOp::kAbs: return a < 0 ? -a : a;
    case ScalarOp::kSign: return std::clamp<Wide>(a, -1, 1);
    case ScalarOp::kAdd: return a + b;
    case ScalarOp::kSubtract: return a - b;
    case ScalarOp::kMultiply: return Multiply(a, b);
    case ScalarOp::kFloorDivide: return FloorDivide(a, b);
    case ScalarOp::kRemainder: return b == 0 ? 0 : a - FloorDivide(a, b) * b;
    case ScalarOp::kPow: return Power(a, b);
    case ScalarOp::kMaximum: return std::max(a, b);
    case ScalarOp::kMinimum: return std::min(a, b);
    case ScalarOp::kEqual: return a == b;
    case ScalarOp::kNotEqual: return a != b;
    case ScalarOp::kLess: return a < b;
    case ScalarOp::kLessEqual: return a <= b;
    case ScalarOp::kGreater: return a > b;
    case ScalarOp::kGreaterEqual: return a >= b;
    case ScalarOp::kBitwiseInvert: return ~a;
    case ScalarOp::kBitwiseAnd: return a & b;
    case ScalarOp::kBitwiseOr: return a | b;
    case ScalarOp::kBitwiseXor: return a ^ b;
    case ScalarOp::kShiftLeft: return b < 0 ? 0 : Multiply(a, Power(2, b));
    case ScalarOp::kShiftRight: return a >> (b < 0 || b > kIntegerBits ? kIntegerBits : b);
    default: return kTooLarge;  // The other ops do not take integers.
  }
}
// clang-format on

Value FoldNumbers(const Site& site, ScalarOp op, std::span<const Operand> operands, bool as_float) {
  auto to_f64 = [](const Operand& operand) {
    return CastConstant(operand.value, DType::kF64).value;
  };
  if (op == ScalarOp::kWhere) {
    const Operand& chosen = operands[KnownBool(operands[0].value) == true ? 1 : 2];
    return as_float ? Value(Real{to_f64(chosen).as_float()}) : chosen.value;
  }
  const bool gives_bool = Info(op).gives == ir::Gives::kBool;
  if (as_float) {
    std::vector<ir::Scalar> args(operands.size());
    std::ranges::transform(operands, args.begin(), to_f64);
    const ir::Scalar result =
        ir::Evaluate(op, gives_bool ? DType::kBool : DType::kF64, DType::kF64, args);
    return gives_bool ? Value(Constant{DType::kBool, result}) : Real{result.as_float()};
  }
  const Wide result = FoldIntegers(op, operands.front().value.As<Integer>()->value,
                                   operands.back().value.As<Integer>()->value);
  if (result >= kTooLarge || result <= -kTooLarge) return site.Error("this integer is too large");
  if (gives_bool) return Bool(result != 0);
  auto is_position = [](const Operand& operand) {
    return operand.value.As<Integer>()->is_position;
  };
  return Integer{.value = result, .is_position = std::ranges::any_of(operands, is_position)};
}

// An Index saturates, so near that point it cannot stand for a value.
bool IsModest(const ir::Index& index) {
  constexpr int64_t kLimit = int64_t{1} << kIterationBits;
  return index.range().low > -kLimit && index.range().high < kLimit;
}

// The Index that `value` stands for, and its size.
std::optional<std::pair<ir::Index, int>> IndexOf(const Value& value) {
  if (const auto* element = value.As<Element>()) {
    if (element->index) return std::pair(*element->index, element->index_size);
  } else if (const auto* size = value.As<Size>()) {
    int variables = 0;
    size->index.ForEachVar([&](const ir::Var&) { ++variables; });
    return std::pair(size->index, variables);
  } else if (const auto* integer = value.As<Integer>()) {
    const ir::Index constant(static_cast<int64_t>(integer->value));
    if (constant.constant() == integer->value && IsModest(constant)) return std::pair(constant, 0);
  }
  return std::nullopt;
}

// clang-format off
std::optional<ir::Index> CombineIndices(ScalarOp op, const ir::Index& a, const ir::Index& b) {
  if (b.bound() < 0 && op == ScalarOp::kFloorDivide) return FloorDiv(-a, -b);
  if (b.bound() < 0 && op == ScalarOp::kRemainder) return -Mod(-a, -b);
  const bool divides = b.range().low >= 0;
  const bool shifts = b.IsConstant() && b.constant() >= 0 && b.constant() < 31;
  const int64_t power = shifts ? int64_t{1} << b.constant() : 0;
  switch (op) {
    case ScalarOp::kNegative: return -a;
    case ScalarOp::kAbs: return Max(Max(a, -a), 0);
    case ScalarOp::kShiftLeft: return shifts ? std::optional(a * power) : std::nullopt;
    case ScalarOp::kShiftRight: return shifts ? std::optional(FloorDiv(a, power)) : std::nullopt;
    case ScalarOp::kPow: return b == 2 && a.terms().size() < 4 ? std::optional(a * a) : std::nullopt;
    case ScalarOp::kAdd: return a + b;
    case ScalarOp::kSubtract: return a - b;
    case ScalarOp::kMultiply: return a * b;
    case ScalarOp::kFloorDivide: return divides ? std::optional(FloorDiv(a, b)) : std::nullopt;
    case ScalarOp::kRemainder: return divides ? std::optional(Mod(a, b)) : std::nullopt;
    case ScalarOp::kMinimum: return Min(a, b);
    case ScalarOp::kMaximum: return Max(a, b);
    default: return std::nullopt;
  }
}
// clang-format on

// The result and its size, if an Index can say it.
std::optional<std::pair<ir::Index, int>> ApplyToIndices(ScalarOp op,
                                                        std::span<const Operand> operands) {
  constexpr int kLargestIndex = 256;
  const auto a = IndexOf(operands.front().value);
  const auto b = IndexOf(operands.back().value);
  if (!a || !b) return std::nullopt;
  const int size = op == ScalarOp::kMultiply ? (a->second + 1) * (b->second + 1)
                   : op == ScalarOp::kPow    ? (a->second + 1) * (a->second + 1)
                                             : a->second + b->second + 1;
  if (size > kLargestIndex) return std::nullopt;
  std::optional<ir::Index> index = CombineIndices(op, a->first, b->first);
  if (!index || !IsModest(*index)) return std::nullopt;
  return std::pair(std::move(*index), size);
}

// A comparison of sizes that comes out the same whatever they are.
std::optional<bool> Decide(ScalarOp op, std::span<const Operand> operands) {
  const auto a = IndexOf(operands.front().value);
  const auto b = IndexOf(operands.back().value);
  if (!a || !b || Info(op).gives != ir::Gives::kBool) return std::nullopt;
  const auto [low, high] = (a->first - b->first).range();
  const Wide answer = FoldIntegers(op, low, 0);
  for (const int64_t difference : {std::clamp<int64_t>(0, low, high), high}) {
    if (FoldIntegers(op, difference, 0) != answer) return std::nullopt;
  }
  return answer != 0;
}

// On numbers, sizes and formulas.
Value ApplyToSizes(const Site& site, ScalarOp op, std::span<const Operand> operands,
                   bool as_float) {
  if (op == ScalarOp::kWhere && !as_float) {
    return operands[KnownBool(operands[0].value) == true ? 1 : 2].value;
  }
  if (const auto index = as_float ? std::nullopt : ApplyToIndices(op, operands)) {
    if (!index->first.IsConstant()) return Size{index->first};
    return Integer{.value = index->first.constant(), .is_position = true};
  }
  if (const auto known = as_float ? std::nullopt : Decide(op, operands)) return Bool(*known);
  ir::ComputeBuilder compute = site.NewCompute();
  auto apply = [&](DType dtype) {
    absl::InlinedVector<ir::NodeId, 3> args;
    for (const Operand& operand : operands) {
      args.push_back(
          NumberNode(compute, operand.value, IsWeak(operand.value) ? dtype : DType::kBool));
    }
    return compute.Call(op, std::move(args));
  };
  const ir::NodeId wide = apply(as_float ? DType::kF64 : DType::kI64);
  if (Info(op).gives == ir::Gives::kBool) return site.Map(compute, wide);
  const ir::NodeId narrow = as_float ? apply(DType::kF32) : compute.Cast(wide, DType::kI32);
  return Formula{compute.node(narrow).dtype,
                 std::make_shared<const ir::Body>(compute.Finish({{narrow, wide}}))};
}

bool Needs64Bits(const Operand& operand) {
  if (const auto* size = operand.value.As<Size>()) return PositionType(size->index) == DType::kI64;
  const auto* integer = operand.value.As<Integer>();
  if (integer == nullptr) return DTypeOf(operand.value) == DType::kI64;
  return static_cast<int32_t>(integer->value) != integer->value;
}

}  // namespace

Value ApplyToWeak(const Site& site, ScalarOp op, std::span<const Operand> operands, bool as_float) {
  if (std::ranges::none_of(operands, &Value::Is<Element>, &Operand::value)) {
    const bool at_run_time = std::ranges::any_of(operands, IsRunTimeWeak, &Operand::value);
    return (at_run_time ? ApplyToSizes : FoldNumbers)(site, op, operands, as_float);
  }
  if (const auto index = as_float ? std::nullopt : ApplyToIndices(op, operands)) {
    return IndexElement(site.emitter, index->first, index->second);
  }
  const DType integers = std::ranges::any_of(operands, Needs64Bits) ? DType::kI64 : DType::kI32;
  const DType dtype = as_float ? DType::kF32 : integers;
  const std::optional<ir::NodeId> node = ApplyInType(site, op, operands, dtype);
  if (!node) return Poison{};
  if (Info(op).gives == ir::Gives::kBool) return Element{DType::kBool, *node};
  return Element{dtype, *node,
                 ApplyInType(site, op, operands, as_float ? DType::kF64 : DType::kI64)};
}

}  // namespace tdsl::frontend
