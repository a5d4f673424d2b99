#pragma once

#include <array>
#include <string>

#include "runtime/emulator/cublaslt/descriptors.h"
#include "runtime/emulator/cublaslt/matmul.h"

namespace tdsl::emulator {

inline constexpr char kOperandNames[] = "ABCD";

// A matmul as its descriptors give it.
struct Problem {
  // The rule of the cuBLAS manual that the problem breaks, or empty.
  std::string FindIllegal() const;
  // `alpha` and `beta` point to host values of the scale type.
  Matmul Bind(const std::array<void*, 4>& data, const void* alpha, const void* beta) const;

  MatmulDescriptor descriptor;
  // Of A, B, C and D.
  std::array<Layout, 4> layouts;
};

}  // namespace tdsl::emulator
