#pragma once

#include <complex>
#include <cstdint>
#include <span>

namespace tdsl::emulator {

// The discrete Fourier transforms of dense arrays of `sizes`, in place and not normalized. `sign`
// is the exponent's. It takes O(n log n) for every size.
void FourierTransform(std::span<std::complex<double>> data, std::span<const int64_t> sizes,
                      int sign);

}  // namespace tdsl::emulator
