// Integer division as the language defines it, for host code and kernels alike: the quotient
// rounds toward minus infinity, a zero divisor gives 0, and overflow wraps.
#pragma once

#include <cuda_runtime.h>

#include <type_traits>

namespace tdsl {

template <typename A, typename B>
using CommonInteger =
    std::enable_if_t<std::is_integral_v<A> && std::is_integral_v<B>, std::common_type<A, B>>;

template <typename A, typename B, typename T = typename CommonInteger<A, B>::type>
__host__ __device__ __forceinline__ T floor_divide(A a, B b) {
  if (b == 0) return 0;
  if constexpr (std::is_signed_v<T>) {
    if (b == -1) return static_cast<T>(0 - static_cast<std::make_unsigned_t<T>>(a));
    if (a % b != 0 && (a < 0) != (b < 0)) return static_cast<T>(a / b - 1);
  }
  return static_cast<T>(a / b);
}

template <typename A, typename B, typename T = typename CommonInteger<A, B>::type>
__host__ __device__ __forceinline__ T remainder(A a, B b) {
  if (b == 0) return 0;
  if constexpr (std::is_signed_v<T>) {
    if (b == -1) return 0;
    if (a % b != 0 && (a < 0) != (b < 0)) return static_cast<T>(a % b + b);
  }
  return static_cast<T>(a % b);
}

}  // namespace tdsl
