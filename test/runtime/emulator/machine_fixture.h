#pragma once

#include <cuda_runtime.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "runtime/emulator/control.h"

namespace tdsl::emulator {

// Starts each test on a fresh machine, which frees whatever the last one allocated.
class MachineTest : public testing::Test {
 protected:
  MachineTest() { Reset({}); }
};

template <typename T>
T* Allocate(size_t count) {
  void* address = nullptr;
  cudaMalloc(&address, count * sizeof(T));
  return static_cast<T*>(address);
}

template <typename T>
T* Upload(const std::vector<T>& values) {
  T* address = Allocate<T>(values.size());
  cudaMemcpy(address, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  cudaStreamSynchronize(nullptr);
  return address;
}

template <typename T>
std::vector<T> Download(const T* address, size_t count) {
  std::vector<T> values(count);
  EXPECT_EQ(cudaMemcpy(values.data(), address, count * sizeof(T), cudaMemcpyDeviceToHost),
            cudaSuccess)
      << LastError();
  return values;
}

template <typename Kernel, typename... Args>
cudaError_t LaunchOn(cudaStream_t stream, dim3 grid, dim3 block, Kernel* kernel, Args... args) {
  const cudaLaunchConfig_t config{.gridDim = grid, .blockDim = block, .stream = stream};
  return cudaLaunchKernelEx(&config, kernel, args...);
}

template <typename Kernel, typename... Args>
cudaError_t RunKernel(dim3 grid, dim3 block, Kernel* kernel, Args... args) {
  LaunchOn(nullptr, grid, block, kernel, args...);
  return cudaDeviceSynchronize();
}

}  // namespace tdsl::emulator

#define EXPECT_STOPPED_BY(text) EXPECT_THAT(tdsl::emulator::LastError(), testing::HasSubstr(text))
