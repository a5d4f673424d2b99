#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tdsl::ir {

// clang-format off
enum class DType : uint8_t {
  kBool, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64,
  kF8E4M3,  // It has no infinities: what is past 448 becomes NaN.
  kF8E5M2, kF16, kBF16, kF32, kF64, kC64, kC128,
};
// clang-format on

std::string_view Name(DType type);
std::optional<DType> DTypeNamed(std::string_view name);
int SizeOf(DType type);

bool IsFloat(DType type);  // Not complex.
bool IsComplex(DType type);
inline bool IsFloat8(DType type) { return IsFloat(type) && SizeOf(type) == 1; }
inline bool IsInexact(DType type) { return IsFloat(type) || IsComplex(type); }
bool IsSignedInteger(DType type);
bool IsUnsignedInteger(DType type);
inline bool IsInteger(DType type) { return IsSignedInteger(type) || IsUnsignedInteger(type); }

// The type of the real and imaginary parts of a complex type. Any other type is its own.
DType PartOf(DType type);
// The narrowest complex type whose parts hold the float type `part`.
DType ComplexOf(DType part);
// `size` is 1, 2, 4 or 8.
DType UnsignedOfSize(int size);

// Whether `to` has every value of `from`. Integers count as held by integers alone.
bool Holds(DType to, DType from);

// The type in which sums and products of `type` are accumulated: f32 for narrow floats.
DType AccumulatorFor(DType type);

}  // namespace tdsl::ir
