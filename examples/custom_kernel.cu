// The `extern` function of custom_kernel.tdsl.
#include "runtime/host/extern.h"

// A thread for each row.
static __global__ void average_rows(tdsl::Tensor<const float, 2> x, const float* decay,
                                    tdsl::Tensor<float, 2> average) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (row >= x.shape[0]) return;
  float state = 0;
  for (int64_t i = row * x.shape[1]; i < (row + 1) * x.shape[1]; ++i) {
    average.data[i] = state = *decay * state + (1 - *decay) * x.data[i];
  }
}

void moving_average(tdsl::Call& call, tdsl::Tensor<const float, 2> x,
                    tdsl::Tensor<const float, 0> decay, tdsl::Tensor<float, 2> average) {
  constexpr int kThreads = 128;
  tdsl::Launch(call, average_rows, (x.shape[0] + kThreads - 1) / kThreads, kThreads, x, decay.data,
               average);
}
