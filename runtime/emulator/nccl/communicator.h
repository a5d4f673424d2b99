#pragma once

#include <nccl.h>

#include <memory>

#include "runtime/emulator/machine/call.h"
#include "runtime/emulator/nccl/clique.h"

namespace tdsl::emulator {

// Stops the machine for a breach of NCCL's rules.
template <typename... Parts>
ncclResult_t Misuse(Call& call, const Parts&... parts) {
  if (call.failed()) return ncclUnhandledCudaError;
  call.Fail(cudaErrorInvalidValue, parts...);
  return ncclInvalidUsage;
}

inline ncclResult_t ToNccl(cudaError_t status) {
  return status == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

// Null, with the machine stopped, unless the communicator is live and has no call in progress.
std::shared_ptr<ncclComm> FindReady(Call& call, ncclComm_t handle);

}  // namespace tdsl::emulator

// One rank's end of a communicator. Work that is queued or in a graph shares ownership of it.
struct ncclComm {
  // The result of a call that succeeded. A non-blocking communicator always gives the answer that
  // the caller must be ready for, and stays unusable until it has been polled.
  ncclResult_t Succeed() {
    in_progress = !blocking;
    return blocking ? ncclSuccess : ncclInProgress;
  }

  std::shared_ptr<tdsl::emulator::Clique> clique;
  int rank;
  int device;
  bool blocking;
  bool in_progress = false;
  bool aborted = false;
};
