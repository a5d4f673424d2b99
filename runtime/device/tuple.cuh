// The totals of a user's own combiner over several values.
#pragma once

#include "runtime/device/vec.cuh"

namespace tdsl {

// It is initialized from a flat list: Tuple<float, int>{1.0f, 2}.
template <typename First, typename... Rest>
struct Tuple {
  First first;
  Tuple<Rest...> rest;
};

template <typename Last>
struct Tuple<Last> {
  Last first;
};

// Member `I` of a tuple, or of each lane of a Vec of tuples.
template <int I, typename T>
__device__ __forceinline__ auto get(const T& tuple) {
  if constexpr (kLanes<T> > 0) {
    return map([](const Element<T>& one) { return get<I>(one); }, tuple);
  } else if constexpr (I == 0) {
    return tuple.first;
  } else {
    return get<I - 1>(tuple.rest);
  }
}

template <typename... Members>
__device__ __forceinline__ auto tuple(const Members&... members) {
  return map([](auto... parts) { return Tuple<decltype(parts)...>{parts...}; }, members...);
}

}  // namespace tdsl
