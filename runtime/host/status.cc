#include "runtime/host/status.h"

namespace tdsl {

Status ToStatus(cudaError_t result, const char* what) {
  if (result == cudaSuccess) return {};
  Status status{Status::kCudaError, std::string(what) + ": " + cudaGetErrorString(result)};
  cudaGetLastError();  // Reported here, so the caller's own next check must not find it.
  return status;
}

}  // namespace tdsl
