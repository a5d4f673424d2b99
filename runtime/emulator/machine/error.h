#pragma once

#include <cuda_runtime_api.h>

#include <sstream>
#include <string>

namespace tdsl::emulator {

struct Error {
  cudaError_t code;
  std::string message;
};

template <typename... Parts>
std::string Text(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

}  // namespace tdsl::emulator
