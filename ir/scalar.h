#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

#include "ir/dtype.h"

namespace tdsl::ir {

// A value of an element type that is known from context. Floats are held as a double that the type
// represents exactly, and complex numbers as two; integers and bool as 64 bits, sign-extended for
// signed types.
class Scalar {
 public:
  Scalar() = default;
  static Scalar Float(double value) { return Scalar(std::bit_cast<uint64_t>(value)); }
  static Scalar Complex(double real, double imag) {
    return Scalar(std::bit_cast<uint64_t>(real), std::bit_cast<uint64_t>(imag));
  }
  static Scalar Integer(int64_t value) { return Scalar(static_cast<uint64_t>(value)); }

  double as_float() const { return std::bit_cast<double>(bits_); }  // Or the real part.
  double imag() const { return std::bit_cast<double>(imag_bits_); }
  int64_t as_signed() const { return static_cast<int64_t>(bits_); }
  uint64_t as_unsigned() const { return bits_; }

  bool operator==(const Scalar&) const = default;
  template <typename H>
  friend H AbslHashValue(H state, Scalar scalar) {
    return H::combine(std::move(state), scalar.bits_, scalar.imag_bits_);
  }

 private:
  explicit Scalar(uint64_t bits, uint64_t imag_bits = 0) : bits_(bits), imag_bits_(imag_bits) {}
  uint64_t bits_ = 0;
  uint64_t imag_bits_ = 0;
};

// The element types that a function's arguments may have.
enum class Domain : uint8_t {
  kAny,
  kOrdered,  // All but complex.
  kNumber,   // All but bool.
  kReal,     // Integer or float.
  kInexact,  // Float or complex.
  kFloat,
  kInteger,
  kBits,  // Integer or bool.
  kBool,
};

enum class Gives : uint8_t {
  kSame,  // The arguments' type.
  kBool,
  kPart,     // PartOf the arguments' type.
  kComplex,  // ComplexOf it.
  kOther,    // The type written on the node.
};

// Row(enumerator, name, arity, domain, gives, costly). Names are the Python array API's where it
// has one. Each result is rounded to its type. All arguments have one type, but for the condition
// of `where`.
// clang-format off
#define TDSL_SCALAR_OPS(Row)                                       \
  Row(kNegative, negative, 1, kNumber, kSame, false)               \
  Row(kAbs, abs, 1, kNumber, kPart, false)                         \
  Row(kSign, sign, 1, kNumber, kSame, false)                       \
  Row(kReal, real, 1, kNumber, kPart, false)                       \
  Row(kImag, imag, 1, kNumber, kPart, false)                       \
  Row(kConj, conj, 1, kNumber, kSame, false)                       \
  Row(kAngle, angle, 1, kInexact, kPart, true)                     \
  Row(kFloor, floor, 1, kFloat, kSame, false)                      \
  Row(kCeil, ceil, 1, kFloat, kSame, false)                        \
  Row(kRound, round, 1, kInexact, kSame, false)                    \
  Row(kTrunc, trunc, 1, kFloat, kSame, false)                      \
  Row(kSqrt, sqrt, 1, kInexact, kSame, true)                       \
  Row(kRsqrt, rsqrt, 1, kInexact, kSame, true)                     \
  Row(kCbrt, cbrt, 1, kFloat, kSame, true)                         \
  Row(kExp, exp, 1, kInexact, kSame, true)                         \
  Row(kExp2, exp2, 1, kInexact, kSame, true)                       \
  Row(kExpm1, expm1, 1, kInexact, kSame, true)                     \
  Row(kLog, log, 1, kInexact, kSame, true)                         \
  Row(kLog2, log2, 1, kInexact, kSame, true)                       \
  Row(kLog10, log10, 1, kInexact, kSame, true)                     \
  Row(kLog1p, log1p, 1, kInexact, kSame, true)                     \
  Row(kSin, sin, 1, kInexact, kSame, true)                         \
  Row(kCos, cos, 1, kInexact, kSame, true)                         \
  Row(kTan, tan, 1, kInexact, kSame, true)                         \
  Row(kAsin, asin, 1, kInexact, kSame, true)                       \
  Row(kAcos, acos, 1, kInexact, kSame, true)                       \
  Row(kAtan, atan, 1, kInexact, kSame, true)                       \
  Row(kSinh, sinh, 1, kInexact, kSame, true)                       \
  Row(kCosh, cosh, 1, kInexact, kSame, true)                       \
  Row(kTanh, tanh, 1, kInexact, kSame, true)                       \
  Row(kAsinh, asinh, 1, kInexact, kSame, true)                     \
  Row(kAcosh, acosh, 1, kInexact, kSame, true)                     \
  Row(kAtanh, atanh, 1, kInexact, kSame, true)                     \
  Row(kErf, erf, 1, kFloat, kSame, true)                           \
  Row(kErfc, erfc, 1, kFloat, kSame, true)                         \
  Row(kErfInv, erfinv, 1, kFloat, kSame, true)                     \
  Row(kLgamma, lgamma, 1, kFloat, kSame, true)                     \
  Row(kIsNan, isnan, 1, kInexact, kBool, false)                    \
  Row(kIsInf, isinf, 1, kInexact, kBool, false)                    \
  Row(kIsFinite, isfinite, 1, kInexact, kBool, false)              \
  Row(kSignBit, signbit, 1, kFloat, kBool, false)                  \
  Row(kAdd, add, 2, kNumber, kSame, false)                         \
  Row(kSubtract, subtract, 2, kNumber, kSame, false)               \
  Row(kMultiply, multiply, 2, kNumber, kSame, false)               \
  Row(kDivide, divide, 2, kInexact, kSame, true)                   \
  Row(kFloorDivide, floor_divide, 2, kReal, kSame, true)           \
  Row(kRemainder, remainder, 2, kReal, kSame, true)                \
  Row(kPow, pow, 2, kNumber, kSame, true)                          \
  Row(kAtan2, atan2, 2, kFloat, kSame, true)                       \
  Row(kHypot, hypot, 2, kFloat, kSame, true)                       \
  Row(kCopySign, copysign, 2, kFloat, kSame, false)                \
  Row(kNextAfter, nextafter, 2, kFloat, kSame, false)              \
  Row(kComplex, complex, 2, kFloat, kComplex, false)               \
  Row(kMaximum, maximum, 2, kOrdered, kSame, false)                \
  Row(kMinimum, minimum, 2, kOrdered, kSame, false)                \
  Row(kEqual, equal, 2, kAny, kBool, false)                        \
  Row(kNotEqual, not_equal, 2, kAny, kBool, false)                 \
  Row(kLess, less, 2, kOrdered, kBool, false)                      \
  Row(kLessEqual, less_equal, 2, kOrdered, kBool, false)           \
  Row(kGreater, greater, 2, kOrdered, kBool, false)                \
  Row(kGreaterEqual, greater_equal, 2, kOrdered, kBool, false)     \
  Row(kLogicalNot, logical_not, 1, kBool, kSame, false)            \
  Row(kLogicalAnd, logical_and, 2, kBool, kSame, false)            \
  Row(kLogicalOr, logical_or, 2, kBool, kSame, false)              \
  Row(kBitwiseInvert, bitwise_invert, 1, kBits, kSame, false)      \
  Row(kBitwiseAnd, bitwise_and, 2, kBits, kSame, false)            \
  Row(kBitwiseOr, bitwise_or, 2, kBits, kSame, false)              \
  Row(kBitwiseXor, bitwise_xor, 2, kBits, kSame, false)            \
  Row(kShiftLeft, bitwise_left_shift, 2, kInteger, kSame, false)   \
  Row(kShiftRight, bitwise_right_shift, 2, kInteger, kSame, false) \
  Row(kBitCount, bit_count, 1, kInteger, kSame, false)             \
  Row(kLeadingZeros, leading_zeros, 1, kInteger, kSame, false)     \
  Row(kFma, fma, 3, kFloat, kSame, false)                          \
  Row(kWhere, where, 3, kAny, kSame, false)                        \
  Row(kCast, cast, 1, kAny, kOther, false)                         \
  Row(kBitcast, bitcast, 1, kReal, kOther, false)                  \
  Row(kMaxKey, max_key, 1, kFloat, kOther, false)                  \
  Row(kMinKey, min_key, 1, kFloat, kOther, false)                  \
  Row(kFromKey, from_key, 1, kInteger, kOther, false)
// clang-format on

// Beyond NumPy's meanings:
// - Integers wrap. A zero integer divisor gives 0. A negative integer exponent gives the exact
//   power truncated toward zero (0 for a zero base).
// - A shift by a count outside [0, width) shifts every bit out.
// - A float cast to an integer saturates, and NaN gives 0.
// - max_key and min_key map f32 to i32, or f64 to i64, keeping order: the bits, with all but the
//   sign flipped if it is set. NaN gives the highest integer (max_key) or the lowest (min_key).
//   from_key undoes either.
// - A complex number cast to another number loses its imaginary part.
// - bitcast goes between two types of one size, neither of them bool or complex.
// - bit_count and leading_zeros count in the two's complement, at the width of the type.
enum class ScalarOp : uint8_t {
#define TDSL_ENUMERATOR(enumerator, ...) enumerator,
  TDSL_SCALAR_OPS(TDSL_ENUMERATOR)
#undef TDSL_ENUMERATOR
};

struct ScalarOpInfo {
  std::string_view name;
  int arity;
  Domain domain;
  Gives gives;
  bool costly;  // It takes a GPU many instructions.
};

const ScalarOpInfo& Info(ScalarOp op);
std::optional<ScalarOp> ScalarOpNamed(std::string_view name);
bool Contains(Domain domain, DType type);
// For an op that does not give kOther. `argument` is the type of its last argument.
DType ResultType(ScalarOp op, DType argument);

}  // namespace tdsl::ir
