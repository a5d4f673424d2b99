// Times work on a stream with CUDA events, for `tdsl bench`.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>

#include "runtime/host/context.h"
#include "runtime/host/run_request.h"
#include "runtime/host/status.h"

namespace tdsl {

// Fills in `sets` and `past_cache`, for a set of tensors of `bytes` on `device`.
Status ChooseSets(int device, size_t bytes, Timing& timing);

Status TimeCopy(const Timing& timing, cudaStream_t stream, RankTimes& times);

// `round` enqueues a call on each set. All ranks do this together.
Status TimeCalls(const Timing& timing, Context& context, cudaStream_t stream,
                 const std::function<Status()>& round, RankTimes& times);

}  // namespace tdsl
