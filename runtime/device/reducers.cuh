// The ways to combine values in a reduction. Each has an identity, and combines two totals into
// one. A user's own is for one type, its `Total`, and calls its identity `start`.
#pragma once

#include "runtime/device/math.cuh"

namespace tdsl {

template <typename T, typename Position>
struct Located {
  T value;
  Position position;
};

template <typename T>
struct Spread {
  T count;
  T mean;
  T squares;  // The sum of squared deviations from the mean.
};

// total * exp(peak)
template <typename T>
struct Scaled {
  T peak;
  T total;
};

template <typename Peak, typename Total>
__device__ __forceinline__ auto scaled(const Peak& peak, const Total& total) {
  return map([](auto... parts) { return Scaled<Element<Peak>>{parts...}; }, peak, total);
}

template <typename Value, typename Position>
__device__ __forceinline__ auto zip(const Value& value, const Position& position) {
  using Pair = Located<Element<Value>, Element<Position>>;
  return map([](auto... parts) { return Pair{parts...}; }, value, position);
}

template <typename Count, typename Mean, typename Squares>
__device__ __forceinline__ auto zip(const Count& count, const Mean& mean, const Squares& squares) {
  return map([](auto... parts) { return Spread<Element<Mean>>{parts...}; }, count, mean, squares);
}

// One member of each lane.
#define TDSL_MEMBER(member)                                           \
  template <typename T>                                               \
  __device__ __forceinline__ auto member##_of(const T& totals) {      \
    return map([](const Element<T>& x) { return x.member; }, totals); \
  }
TDSL_MEMBER(value)
TDSL_MEMBER(position)
TDSL_MEMBER(count)
TDSL_MEMBER(mean)
TDSL_MEMBER(squares)
TDSL_MEMBER(peak)
TDSL_MEMBER(total)
#undef TDSL_MEMBER

struct Sum {
  template <typename T>
  __device__ static T identity() {
    return cast<T>(0);
  }
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return add(a, b);
  }
};

struct Prod {
  template <typename T>
  __device__ static T identity() {
    return cast<T>(1);
  }
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return multiply(a, b);
  }
};

template <bool kIsMax>
struct Extreme {
  template <typename T>
  __device__ static T identity() {
    return cast<T>(Wide<T>{kIsMax ? kLowest<T> : kHighest<T>});
  }
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return kIsMax ? maximum(a, b) : minimum(a, b);
  }
};
using Max = Extreme<true>;
using Min = Extreme<false>;

// The first NaN, else the first extreme.
template <bool kIsMax>
struct FirstExtreme {
  template <typename Pair>
  __device__ static Pair identity() {
    return {Extreme<kIsMax>::template identity<decltype(Pair::value)>(),
            kHighest<decltype(Pair::position)>};
  }
  template <typename Pair>
  __device__ Pair operator()(Pair a, Pair b) const {
    const auto beats = [](auto x, auto y) {
      return (kIsMax ? x > y : x < y) || (x != x && y == y);
    };
    const auto x = cast<Wide<decltype(Pair::value)>>(a.value);
    const auto y = cast<Wide<decltype(Pair::value)>>(b.value);
    return beats(y, x) || (!beats(x, y) && b.position < a.position) ? b : a;
  }
};
using ArgMax = FirstExtreme<true>;
using ArgMin = FirstExtreme<false>;

// Merges means and deviations without ever subtracting two large sums.
struct Moments {
  template <typename Total>
  __device__ static Total identity() {
    return {};
  }
  template <typename T>
  __device__ Spread<T> operator()(Spread<T> a, Spread<T> b) const {
    const T count = a.count + b.count;
    const T gap = b.mean - a.mean;
    const T shift = gap * (count > 0 ? b.count / count : 0);
    return {count, a.mean + shift, ::fma(gap * a.count, shift, a.squares + b.squares)};
  }
};

// A maximum, and the sum of the exponentials beneath it, in one pass.
struct ExpSum {
  template <typename Total>
  __device__ static Total identity() {
    return {kLowest<decltype(Total::peak)>, 0};
  }
  template <typename T>
  __device__ Scaled<T> operator()(Scaled<T> a, Scaled<T> b) const {
    const T peak = maximum(a.peak, b.peak);
    const bool a_is_peak = a.peak == peak;
    return {peak, add_beneath(peak, a_is_peak ? a.total : b.total, a_is_peak ? b : a)};
  }
  // Of many, which `for_each` visits. Finding the peak first spares the choices.
  template <typename Total, typename ForEach>
  __device__ static Total fold(ForEach for_each) {
    auto all = identity<Total>();
    for_each([&](Total x) { all.peak = maximum(all.peak, x.peak); });
    for_each([&](Total x) { all.total = add_beneath(all.peak, all.total, x); });
    return all;
  }

 private:
  // Equal infinities are no distance apart.
  template <typename T>
  __device__ static T add_beneath(T peak, T total, Scaled<T> x) {
    return ::fma(x.total, exp(x.peak == peak ? T{0} : x.peak - peak), total);
  }
};

// One thread's running total. `Total` may be a Vec, whose lanes are separate totals.
template <typename Reducer, typename Total>
struct Running {
  __device__ Running() {
    if constexpr (requires { Reducer::start(); }) {
      total = map([](auto) { return Reducer::start(); }, total);
    } else {
      total = map([](auto) { return Reducer::template identity<Element<Total>>(); }, total);
    }
  }
  __device__ void add(const Total& value) { total = map(Reducer(), total, value); }

  Total total{};
};

}  // namespace tdsl
