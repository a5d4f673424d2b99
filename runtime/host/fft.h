// Fourier transforms through cuFFT, as steps of a call.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/host/call.h"

namespace tdsl {

struct FftShape {
  // kReal gives the first n / 2 + 1 of the last dimension, and kInverseReal takes them.
  enum Kind { kForward, kInverse, kReal, kInverseReal };

  Kind kind;
  int64_t batch;
  std::vector<int64_t> sizes;  // One to three, of the signal.
  bool is_double = false;
};

// It is not normalized, and any size may be 0. kInverseReal takes the Hermitian part of its input,
// as NumPy does, and needs as much `scratch` as that input has bytes.
//
// The first call with a shape makes its plan, which may allocate, so it cannot be captured.
void Fft(Call& call, const FftShape& shape, const void* from, void* to, char* scratch);

}  // namespace tdsl
