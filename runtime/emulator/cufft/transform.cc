#include "runtime/emulator/cufft/transform.h"

#include <algorithm>
#include <bit>
#include <numbers>
#include <utility>
#include <vector>

namespace tdsl::emulator {
namespace {

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

// The forward transform of one length. Other lengths than powers of two become a convolution with
// a chirp (Bluestein's algorithm).
class LineTransform {
 public:
  explicit LineTransform(size_t length)
      : padded_(std::has_single_bit(length) ? length : std::bit_ceil(2 * length - 1)) {
    for (size_t k = 0; k < padded_ / 2; ++k) roots_.push_back(Turn(k, padded_));
    if (padded_ == length) return;
    filter_.resize(padded_);
    for (size_t k = 0; k < length; ++k) {
      chirp_.push_back(Turn(k * k % (2 * length), 2 * length));
      filter_[k] = filter_[(padded_ - k) % padded_] = std::conj(chirp_[k]);
    }
    PowerOfTwo(filter_);
  }

  void operator()(Signal& line) const {
    if (chirp_.empty()) return PowerOfTwo(line);
    for (size_t k = 0; k < chirp_.size(); ++k) line[k] *= chirp_[k];
    line.resize(padded_);
    PowerOfTwo(line);
    for (size_t k = 0; k < padded_; ++k) line[k] = std::conj(line[k] * filter_[k]);
    PowerOfTwo(line);
    line.resize(chirp_.size());
    for (size_t k = 0; k < chirp_.size(); ++k) {
      line[k] = std::conj(line[k]) * chirp_[k] / static_cast<double>(padded_);
    }
  }

 private:
  static Complex Turn(size_t k, size_t n) {
    return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
  }

  // Each pass doubles the length of the transforms, which lie `stride` apart.
  void PowerOfTwo(Signal& line) const {
    Signal next(padded_);
    for (size_t stride = padded_ / 2; stride > 0; stride /= 2) {
      for (size_t i = 0; i < padded_ / 2; ++i) {
        const size_t start = i - i % stride;
        const Complex even = line[i + start];
        const Complex odd = line[i + start + stride] * roots_[start];
        next[i] = even + odd;
        next[i + padded_ / 2] = even - odd;
      }
      std::swap(line, next);
    }
  }

  size_t padded_;
  Signal roots_;
  Signal chirp_;
  Signal filter_;
};

}  // namespace

void FourierTransform(std::span<Complex> data, std::span<const int64_t> sizes, int sign) {
  const auto conjugate_if_inverse = [&] {
    if (sign > 0) std::ranges::for_each(data, [](Complex& x) { x = std::conj(x); });
  };
  conjugate_if_inverse();
  size_t stride = 1;
  for (size_t d = sizes.size(); d-- > 0; stride *= sizes[d]) {
    Signal line(sizes[d]);
    const LineTransform transform(line.size());
    for (size_t i = 0; i < data.size() / line.size(); ++i) {
      Complex* first = &data[i / stride * stride * line.size() + i % stride];
      for (size_t k = 0; k < line.size(); ++k) line[k] = first[k * stride];
      transform(line);
      for (size_t k = 0; k < line.size(); ++k) first[k * stride] = line[k];
    }
  }
  conjugate_if_inverse();
}

}  // namespace tdsl::emulator
