#include "driver/tensors/indices.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "driver/program.h"
#include "driver/tensors/random.h"
#include "transforms/passes.h"

namespace tdsl::driver {
namespace {

// A check that allows more than this, such as that of a trip count, says nothing about a good
// value.
constexpr int64_t kLargestSize = int64_t{1} << 24;

ir::Tensor Filled(const ir::TensorType& type, int64_t value) {
  ir::Tensor tensor(type.dtype, ir::Extents(type.shape));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.Set(i, ir::Scalar::Integer(value));
  return tensor;
}

int64_t LargestOfType(ir::DType dtype) {
  const int bits = 8 * SizeOf(dtype) - (IsSignedInteger(dtype) ? 1 : 0);
  return (int64_t{1} << std::min(bits, 62)) - 1;
}

// Leaves `trial[input]` filled with it.
int64_t Bisect(const IntegerSlice& slice, const ir::TensorType& type, size_t input, int64_t high,
               SomeInputs& trial) {
  int64_t low = 0;
  // The highest is the likeliest.
  for (int64_t middle = high; low < high; middle = (low + high + 1) / 2) {
    trial[input] = Filled(type, middle);
    if (slice.Run(trial).ok()) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  trial[input] = Filled(type, low);
  return low;
}

}  // namespace

absl::StatusOr<std::vector<std::optional<int64_t>>> LargestIndices(const ir::Module& module,
                                                                   const ir::SymbolValues& sizes,
                                                                   const SomeInputs& inputs) {
  std::vector<std::optional<int64_t>> largest(inputs.size());
  if (module.partitioned) return largest;
  ir::Module inlined = module;
  transforms::Inline(inlined);
  ABSL_ASSIGN_OR_RETURN(const ir::Function* entry, SoleEntryPoint(inlined));

  const std::vector<std::optional<int64_t>> checked = CheckedSizes(*entry, sizes);
  const auto type_of = [&](size_t i) { return ir::Specialize(entry->inputs[i].type, sizes); };
  SomeInputs trial(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (checked[i]) trial[i] = inputs[i] ? inputs[i] : Filled(type_of(i), 0);
  }
  const IntegerSlice slice(inlined, *entry, sizes, trial);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!checked[i] || inputs[i]) continue;
    const int64_t size = checked[i].value();
    const int64_t high = size > kLargestSize ? kLargestRandomInteger : size - 1;
    const ir::TensorType type = type_of(i);
    largest[i] = Bisect(slice, type, i, std::min(high, LargestOfType(type.dtype)), trial);
  }
  return largest;
}

}  // namespace tdsl::driver
