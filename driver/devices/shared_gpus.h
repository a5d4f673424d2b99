#pragma once

#include "absl/status/status.h"
#include "runtime/host/run_request.h"

namespace tdsl::driver {

// Like CallLibrary, with more ranks than GPUs. This process must not have started CUDA.
absl::Status CallOnSharedGpus(void* library, const RunRequest& request, int ranks, int gpus);

}  // namespace tdsl::driver
