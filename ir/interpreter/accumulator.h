#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "ir/dtype.h"
#include "ir/op.h"
#include "ir/reducer.h"
#include "ir/scalar.h"
#include "ir/tensor.h"

namespace tdsl::ir::interpreter {

// The running totals of a reduction, one tuple for each element of its result. Floats are kept as
// f64 until the end.
class Accumulator {
 public:
  // `types` has the type of each part of the reducer's tuple. A custom reducer needs `combiner`.
  Accumulator(Reducer reducer, std::vector<DType> types, std::vector<int64_t> shape,
              const Combiner* combiner = nullptr);

  // Puts a tuple in the place of each total, for a reducer that may have no identity.
  void Start(std::span<const Scalar* const> parts);

  // Adds `count` tuples to the totals from `offset` on, `stride` apart. With a stride of 0 they all
  // go to one total. `parts` has an array for each part of the tuple.
  void Add(int64_t offset, int64_t stride, std::span<const Scalar* const> parts, int64_t count);

  // The same as adding the product of each pair, for a sum of f32 or f64.
  void AddProducts(int64_t offset, int64_t stride, const Scalar* a, const Scalar* b, int64_t count);

  // One part of the totals so far, rounded to its own type and then cast to `result`.
  Tensor Total(int part, DType result) const;

 private:
  using Parts = absl::InlinedVector<Scalar*, 3>;

  // Combines `count` adjacent tuples of `from` into those of `into`.
  void Merge(const Parts& into, std::span<const Scalar* const> from, int64_t count);
  void MergeExtremes(const Parts& into, std::span<const Scalar* const> from, int64_t count) const;
  void MergeCustom(const Parts& into, std::span<const Scalar* const> from, int64_t count);

  const Combiner* combiner_;
  Reducer reducer_;
  std::vector<DType> types_;
  std::vector<int64_t> shape_;
  std::vector<std::vector<Scalar>> totals_;
  std::vector<std::vector<Scalar>> scratch_;
  std::vector<Scalar> nodes_;  // A run of values for each node of the combiner.
};

}  // namespace tdsl::ir::interpreter
