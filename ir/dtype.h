#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tdsl::ir {

// clang-format off
enum class DType : uint8_t {
  kBool, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kF16, kBF16, kF32, kF64,
};
// clang-format on

std::string_view Name(DType type);
std::optional<DType> DTypeNamed(std::string_view name);
int SizeOf(DType type);

bool IsFloat(DType type);
bool IsSignedInteger(DType type);
bool IsUnsignedInteger(DType type);
inline bool IsInteger(DType type) { return IsSignedInteger(type) || IsUnsignedInteger(type); }

// The type in which sums and products of `type` are accumulated: f32 for narrow floats.
DType AccumulatorFor(DType type);

}  // namespace tdsl::ir
