// Element types and their limits.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace tdsl {

using f16 = __half;
using bf16 = __nv_bfloat16;

template <typename T>
constexpr bool is_narrow_float = std::is_same_v<T, f16> || std::is_same_v<T, bf16>;

template <typename T>
constexpr bool is_float = is_narrow_float<T> || std::is_floating_point_v<T>;

// The type that maths on a T is done in.
template <typename T>
using Wide = std::conditional_t<is_narrow_float<T>, float, T>;

// The ends of the order: the infinities, for floats.
template <typename T, typename Limits = std::numeric_limits<Wide<T>>>
constexpr Wide<T> kHighest = Limits::has_infinity ? Limits::infinity() : Limits::max();

template <typename T, typename Limits = std::numeric_limits<Wide<T>>>
constexpr Wide<T> kLowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();

}  // namespace tdsl
