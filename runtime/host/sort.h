// Stable sorts and top-k, as steps of a call.
#pragma once

#include <cstdint>

#include "runtime/host/call.h"
#include "runtime/host/library_plan.h"

namespace tdsl {

// How the bits of an element give its place in the order.
struct Keys {
  enum Kind { kUnsigned, kSigned, kFloat };

  Kind kind;
  int bytes;
  // Larger unsigned numbers count as this one. Floats of a larger magnitude are NaN.
  uint64_t limit = 0;
};

namespace keys {

inline constexpr Keys kBOOL = {Keys::kUnsigned, 1, 1};
inline constexpr Keys kU8 = {Keys::kUnsigned, 1, UINT8_MAX};
inline constexpr Keys kU16 = {Keys::kUnsigned, 2, UINT16_MAX};
inline constexpr Keys kU32 = {Keys::kUnsigned, 4, UINT32_MAX};
inline constexpr Keys kU64 = {Keys::kUnsigned, 8, UINT64_MAX};
inline constexpr Keys kI8 = {Keys::kSigned, 1};
inline constexpr Keys kI16 = {Keys::kSigned, 2};
inline constexpr Keys kI32 = {Keys::kSigned, 4};
inline constexpr Keys kI64 = {Keys::kSigned, 8};
inline constexpr Keys kF8E4M3 = {Keys::kFloat, 1, 0x7e};
inline constexpr Keys kF8E5M2 = {Keys::kFloat, 1, 0x7c};
inline constexpr Keys kF16 = {Keys::kFloat, 2, 0x7c00};
inline constexpr Keys kBF16 = {Keys::kFloat, 2, 0x7f80};
inline constexpr Keys kF32 = {Keys::kFloat, 4, 0x7f800000};
inline constexpr Keys kF64 = {Keys::kFloat, 8, 0x7ff0000000000000};

}  // namespace keys

struct SortShape {
  Lines lines;
  int64_t keep;  // How many of each line's first elements are wanted.
  Keys keys;
  bool descending = false;
};

// Gives the elements, with their bits unchanged, and where in its line each came from. NaN is above
// all numbers, and -0 equals 0. `scratch` has SortPlan::ScratchBytes.
void Sort(Call& call, const SortShape& shape, const void* from, void* sorted, int64_t* positions,
          char* scratch);

}  // namespace tdsl
