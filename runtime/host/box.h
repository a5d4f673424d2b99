// Parts of tensors. Free of CUDA, so that the compiler can share it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace tdsl {

// begin, begin + step, ..., `count` of them.
struct Interval {
  int64_t begin;
  int64_t count;
  int64_t step = 1;

  auto operator<=>(const Interval&) const = default;
};

// An interval for each dimension.
using Box = std::vector<Interval>;

// The part of `need` that lies in `have`, whose step is 1. Equal sets give equal intervals.
inline Interval Overlap(const Interval& have, const Interval& need) {
  const auto steps_to_reach = [&](int64_t position) {
    return (std::max<int64_t>(position - need.begin, 0) + need.step - 1) / need.step;
  };
  const int64_t first = steps_to_reach(have.begin);
  const int64_t count = std::min(steps_to_reach(have.begin + have.count), need.count) - first;
  if (count <= 0) return {0, 0};
  return {need.begin + first * need.step, count, count == 1 ? 1 : need.step};
}

// The same for boxes, if it is not empty.
inline std::optional<Box> Piece(const Box& have, const Box& need) {
  // Most pairs of ranks share nothing, and finding that out allocates nothing.
  for (size_t dim = 0; dim < have.size(); ++dim) {
    if (Overlap(have[dim], need[dim]).count == 0) return std::nullopt;
  }
  Box piece(have.size());
  std::ranges::transform(have, need, piece.begin(), Overlap);
  return piece;
}

inline int64_t Elements(const Box& box) {
  int64_t elements = 1;
  for (const Interval& interval : box) elements *= std::max<int64_t>(interval.count, 0);
  return elements;
}

}  // namespace tdsl
