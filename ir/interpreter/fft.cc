#include "ir/interpreter/fft.h"

#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>
#include <span>
#include <utility>

#include "ir/interpreter/lines.h"

namespace tdsl::ir::interpreter {
namespace {

using Complex = std::complex<double>;
using Array = std::vector<Complex>;

// e^(-2 pi i k / n)
Complex Root(int64_t k, int64_t n) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
}

void Conjugate(Array& values) {
  for (Complex& value : values) value = std::conj(value);
}

// The forward transform of one length. Unless that is a power of two it is Bluestein's: a
// convolution with a chirp, done by transforms whose length is.
class Transform {
 public:
  explicit Transform(int64_t length) {
    const auto n = static_cast<uint64_t>(length);
    const auto padded = static_cast<int64_t>(std::has_single_bit(n) ? n : std::bit_ceil(2 * n - 1));
    for (int64_t k = 0; k < padded / 2; ++k) roots_.push_back(Root(k, padded));
    if (padded == length) return;
    filter_.resize(padded);
    for (int64_t k = 0; k < length; ++k) {
      chirp_.push_back(Root(k * k % (2 * length), 2 * length));
      filter_[k] = filter_[(padded - k) % padded] =
          std::conj(chirp_[k]) / static_cast<double>(padded);
    }
    Butterflies(filter_);
  }

  void Apply(Array& line) const {
    if (chirp_.empty()) return Butterflies(line);
    Multiply(line, chirp_);
    line.resize(filter_.size());
    Butterflies(line);
    Multiply(line, filter_);
    Conjugate(line);
    Butterflies(line);
    line.resize(chirp_.size());
    Conjugate(line);
    Multiply(line, chirp_);
  }

 private:
  static void Multiply(Array& values, const Array& factors) {
    for (size_t i = 0; i < values.size(); ++i) values[i] *= factors[i];
  }

  void Butterflies(Array& values) const {
    const size_t n = values.size();
    for (size_t i = 1, reversed = 0; i < n; ++i) {
      size_t bit = n / 2;
      for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
      reversed ^= bit;
      if (i < reversed) std::swap(values[i], values[reversed]);
    }
    for (size_t half = 1; half < n; half *= 2) {
      for (size_t start = 0; start < n; start += 2 * half) {
        for (size_t k = 0; k < half; ++k) {
          const Complex turned = values[start + half + k] * roots_[k * (n / 2 / half)];
          values[start + half + k] = values[start + k] - turned;
          values[start + k] += turned;
        }
      }
    }
  }

  Array roots_;
  Array chirp_;
  Array filter_;
};

// The forward transform along `axis`, where the result is `length` long and `shape` becomes its
// shape. A line is cut short after it, or with `mirrors` completed before it as half a real
// spectrum.
Array TransformAxis(const Array& values, std::vector<int64_t>& shape, int axis, int64_t length,
                    bool mirrors) {
  const Lines from(shape, axis);
  shape[axis] = length;
  const Lines to(shape, axis);
  const int64_t n = mirrors ? length : from.length;
  const Transform transform(n);
  Array result(ElementCount(shape));
  Array line(n);
  for (int64_t i = 0; i < from.count; ++i) {
    const auto at = [&](int64_t k) { return values[from.Start(i) + k * from.stride]; };
    for (int64_t k = 0; k < n; ++k) line[k] = k < from.length ? at(k) : std::conj(at(n - k));
    transform.Apply(line);
    for (int64_t k = 0; k < length; ++k) result[to.Start(i) + k * to.stride] = line[k];
  }
  return result;
}

}  // namespace

Tensor RunFft(const Fft& fft, const Tensor& operand, DType type,
              const std::vector<int64_t>& shape) {
  Tensor result(type, shape);
  if (operand.size() == 0 || result.size() == 0) return result;
  Array values(operand.size());
  for (int64_t i = 0; i < operand.size(); ++i) {
    const Scalar element = operand.Get(i);
    values[i] = {element.as_float(), element.imag()};
  }
  // The inverse is the conjugate of the forward transform of the conjugate.
  const bool gives_real = fft.kind == Fft::Kind::kInverseReal;
  const bool is_inverse = gives_real || fft.kind == Fft::Kind::kInverse;
  if (is_inverse) Conjugate(values);
  std::vector<int64_t> current = operand.shape();
  const int rank = static_cast<int>(shape.size());
  for (int axis = rank - fft.rank; axis < rank; ++axis) {
    values = TransformAxis(values, current, axis, shape[axis], gives_real && axis == rank - 1);
  }
  if (is_inverse) Conjugate(values);
  for (int64_t i = 0; i < result.size(); ++i) {
    result.Set(i, Scalar::Complex(values[i].real(), gives_real ? 0 : values[i].imag()));
  }
  return result;
}

}  // namespace tdsl::ir::interpreter
