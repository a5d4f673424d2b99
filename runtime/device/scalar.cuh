// The language's meaning of each function, where C++'s differs or is undefined. Arguments are bool,
// integers, float or double. Kernels call these through math.cuh.
#pragma once

#include "runtime/device/hardware.cuh"
#include "runtime/device/integer.cuh"
#include "runtime/device/types.cuh"

namespace tdsl::scalar {

// `x` in a type whose arithmetic wraps instead of overflowing.
template <typename T>
__device__ __forceinline__ auto wrapping(T x) {
  if constexpr (is_float<T>) {
    return x;
  } else {
    return static_cast<std::make_unsigned_t<decltype(+x)>>(x);
  }
}

template <typename T>
__device__ __forceinline__ bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) {
    return x < 0;
  } else {
    return false;
  }
}

template <typename T>
__device__ __forceinline__ T negative(T x) {
  return static_cast<T>(-wrapping(x));
}

template <typename T>
__device__ __forceinline__ T add(T a, T b) {
  return static_cast<T>(wrapping(a) + wrapping(b));
}

template <typename T>
__device__ __forceinline__ T subtract(T a, T b) {
  return static_cast<T>(wrapping(a) - wrapping(b));
}

template <typename T>
__device__ __forceinline__ T multiply(T a, T b) {
  return static_cast<T>(wrapping(a) * wrapping(b));
}

template <typename T>
__device__ __forceinline__ T abs(T x) {
  if constexpr (is_float<T>) {
    return ::fabs(x);
  } else {
    return is_negative(x) ? negative(x) : x;
  }
}

template <typename T>
__device__ __forceinline__ T sign(T x) {
  return x != x ? x : static_cast<T>(int{x > 0} - int{is_negative(x)});
}

__device__ __forceinline__ float rsqrt(float x) { return ::rsqrtf(x); }
__device__ __forceinline__ double rsqrt(double x) { return ::rsqrt(x); }
__device__ __forceinline__ float erfinv(float x) { return ::erfinvf(x); }
__device__ __forceinline__ double erfinv(double x) { return ::erfinv(x); }

__device__ __forceinline__ c64 complex(float real, float imag) { return {real, imag}; }
__device__ __forceinline__ c128 complex(double real, double imag) { return {real, imag}; }

template <typename T>
__device__ __forceinline__ T maximum(T a, T b) {
  if constexpr (std::is_same_v<T, float>) {
    return max_or_nan(a, b);
  } else if constexpr (is_float<T>) {
    return a > b || a != a || (a == b && ::signbit(b)) ? a : b;
  } else {
    return a > b ? a : b;
  }
}

template <typename T>
__device__ __forceinline__ T minimum(T a, T b) {
  if constexpr (std::is_same_v<T, float>) {
    return min_or_nan(a, b);
  } else if constexpr (is_float<T>) {
    return -maximum(-a, -b);
  } else {
    return a < b ? a : b;
  }
}

template <typename T>
__device__ __forceinline__ T remainder(T a, T b) {
  if constexpr (is_float<T>) {
    const T rest = ::fmod(a, b);
    if (rest == 0) return ::copysign(T{0}, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
  } else {
    return tdsl::remainder(a, b);
  }
}

template <typename T>
__device__ __forceinline__ T floor_divide(T a, T b) {
  if constexpr (is_float<T>) {
    // From the exact remainder, because a / b may round up to a whole number.
    if (b == 0) return a / b;
    const T rest = ::fmod(a, b);
    const T quotient = ::rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
    return quotient == 0 ? ::copysign(T{0}, a / b) : quotient;
  } else {
    return tdsl::floor_divide(a, b);
  }
}

template <typename T>
__device__ __forceinline__ T pow(T base, T exponent) {
  if constexpr (is_float<T>) {
    return ::pow(base, exponent);
  } else {
    if (is_negative(exponent) && base != 1 && base != static_cast<T>(-1)) return 0;
    T power = 1;
    for (auto bits = wrapping(exponent); bits != 0; bits /= 2) {
      if (bits % 2 == 1) power = multiply(power, base);
      base = multiply(base, base);
    }
    return power;
  }
}

template <typename T>
__device__ __forceinline__ T bitwise_invert(T x) {
  if constexpr (std::is_same_v<T, bool>) {
    return !x;
  } else {
    return static_cast<T>(~x);
  }
}

template <typename T>
__device__ __forceinline__ T bitwise_left_shift(T x, T count) {
  return wrapping(count) < 8 * sizeof(T) ? static_cast<T>(wrapping(x) << count) : T{0};
}

template <typename T>
__device__ __forceinline__ T bitwise_right_shift(T x, T count) {
  if (wrapping(count) < 8 * sizeof(T)) return static_cast<T>(x >> count);
  return static_cast<T>(is_negative(x) ? -1 : 0);
}

template <typename T>
__device__ __forceinline__ T bit_count(T x) {
  return static_cast<T>(__popcll(static_cast<std::make_unsigned_t<T>>(x)));
}

template <typename T>
__device__ __forceinline__ T leading_zeros(T x) {
  const auto bits = static_cast<long long>(static_cast<std::make_unsigned_t<T>>(x));
  return static_cast<T>(__clzll(bits) - (64 - 8 * sizeof(T)));
}

// Turns the bits of a float into an integer that orders as the float does, and back.
template <typename Bits>
__device__ __forceinline__ Bits flip_if_negative(Bits bits) {
  return bits < 0 ? bits ^ kHighest<Bits> : bits;
}

__device__ __forceinline__ int order_key(float x) { return flip_if_negative(__float_as_int(x)); }
__device__ __forceinline__ int64_t order_key(double x) {
  return flip_if_negative(__double_as_longlong(x));
}

// NCCL's max and min drop NaN, so floats cross devices as keys under which NaN wins.
template <typename T>
__device__ __forceinline__ auto max_key(T x) {
  return x != x ? kHighest<decltype(order_key(x))> : order_key(x);
}

template <typename T>
__device__ __forceinline__ auto min_key(T x) {
  return x != x ? kLowest<decltype(order_key(x))> : order_key(x);
}

__device__ __forceinline__ float from_key(int key) { return __int_as_float(flip_if_negative(key)); }
__device__ __forceinline__ double from_key(int64_t key) {
  return __longlong_as_double(flip_if_negative(key));
}

}  // namespace tdsl::scalar
