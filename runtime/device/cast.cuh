// Conversions. Floats round once, to nearest even. A float cast to an integer saturates, and NaN
// gives 0.
#pragma once

#include "runtime/device/vec.cuh"

namespace tdsl {

template <typename To, typename From>
__device__ __forceinline__ To cast_scalar(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (is_narrow_float<From>) {
    return cast_scalar<To>(static_cast<float>(x));
  } else if constexpr (std::is_same_v<To, bool>) {
    return x != 0;
  } else if constexpr (is_float<From> && !is_float<To>) {
    if (x >= static_cast<From>(kHighest<To>)) return kHighest<To>;
    if (x <= static_cast<From>(kLowest<To>)) return kLowest<To>;
    return x == x ? static_cast<To>(x) : To{0};
  } else {
    return static_cast<To>(+x);
  }
}

template <typename To, typename From>
__device__ __forceinline__ auto cast(const From& x) {
  constexpr int kCount = kLanes<From>;
  if constexpr (is_narrow_float<To> && std::is_same_v<Element<From>, float> && kCount > 1 &&
                kCount % 2 == 0) {
    // One instruction rounds two floats, and it is faster than the one that rounds one.
    Vec<To, kCount> result;
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      if constexpr (std::is_same_v<To, bf16>) {
        const __nv_bfloat162 pair = __floats2bfloat162_rn(x.lanes[i], x.lanes[i + 1]);
        result.lanes[i] = pair.x;
        result.lanes[i + 1] = pair.y;
      } else {
        const __half2 pair = __floats2half2_rn(x.lanes[i], x.lanes[i + 1]);
        result.lanes[i] = pair.x;
        result.lanes[i + 1] = pair.y;
      }
    }
    return result;
  } else {
    return map([](Element<From> element) { return cast_scalar<To>(element); }, x);
  }
}

}  // namespace tdsl
