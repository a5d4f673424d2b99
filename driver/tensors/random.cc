#include "driver/tensors/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <vector>

namespace tdsl::driver {
namespace {

// A matrix that is not shaped like the first input is taken for a weight, and scaled so that a
// contraction over its longest dimension keeps the variance of the other operand.
double StandardDeviation(const ir::Port& port, const ir::Port& first) {
  if (port.type.rank() < 2 || port.type.shape == first.type.shape) return 1;
  return 1 / std::sqrt(static_cast<double>(std::ranges::max(ir::Extents(port.type.shape))));
}

// The standard fixes the engine's bits but not what its distributions make of them.
ir::Scalar Draw(std::mt19937_64& engine, ir::DType dtype, double deviation) {
  if (IsComplex(dtype)) {
    const auto part = [&] {
      return Draw(engine, PartOf(dtype), deviation / std::numbers::sqrt2).as_float();
    };
    const double real = part();
    return ir::Scalar::Complex(real, part());
  }
  const uint64_t bits = engine();
  if (IsFloat(dtype)) {
    const double centered = static_cast<double>(static_cast<int64_t>(bits)) * 0x1p-63;
    return ir::Scalar::Float(centered * std::numbers::sqrt3 * deviation);
  }
  const int64_t lowest = IsSignedInteger(dtype) ? -kLargestRandomInteger : 0;
  const int64_t highest = dtype == ir::DType::kBool ? 1 : kLargestRandomInteger;
  return ir::Scalar::Integer(lowest + static_cast<int64_t>(bits % (highest - lowest + 1)));
}

}  // namespace

ir::Tensor RandomInput(const ir::Port& port, const ir::Port& first, uint64_t seed,
                       std::optional<int64_t> largest_index) {
  std::vector<uint64_t> words = {seed, seed >> 32};
  for (const unsigned char letter : port.name) words.push_back(letter);
  std::seed_seq sequence(words.begin(), words.end());
  std::mt19937_64 engine(sequence);

  const double deviation = StandardDeviation(port, first);
  ir::Tensor tensor(port.type.dtype, ir::Extents(port.type.shape));
  for (int64_t offset = 0; offset < tensor.size(); ++offset) {
    tensor.Set(offset, largest_index ? ir::Scalar::Integer(
                                           static_cast<int64_t>(engine() % (*largest_index + 1)))
                                     : Draw(engine, tensor.dtype(), deviation));
  }
  return tensor;
}

}  // namespace tdsl::driver
