#pragma once

#include <string>
#include <variant>
#include <vector>

#include "backend/cuda/syntax.h"
#include "ir/module.h"

namespace tdsl::backend {

// A `__global__` function, and how to launch it.
struct Kernel {
  // Its name is a suggestion, which the caller makes unique.
  cuda::Function definition;
  // Equal for kernels that differ only in names and comments, so that one can serve for both.
  std::string fingerprint;
  // The runtime headers that the definition needs, such as "runtime/device/row.cuh".
  std::vector<std::string> headers;

  // A tensor, or an integer that depends on the device, for each parameter.
  std::vector<std::variant<ir::ValueId, ir::Index>> arguments;
  ir::Index blocks;  // Along x. It may be 0, and then there is nothing to launch.
  int threads;       // Along x.
};

// The kernel for a fusion of any skeleton but kMatmul. Tensors must be aligned to 16 bytes.
Kernel BuildKernel(const ir::Function& function, const ir::Op& fusion, const ir::Mesh& mesh);

}  // namespace tdsl::backend
