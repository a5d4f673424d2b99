// Run-time checks.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "runtime/host/site.h"

namespace tdsl {

// Gives `holds`. If it is false and no check has failed before, `a` and `b` are kept for the
// site's message.
__device__ __forceinline__ bool check(Site site, bool holds, int64_t a, int64_t b) {
  if (holds) return true;
  if (atomicCAS(&site.record->message, 0ULL, reinterpret_cast<uintptr_t>(site.message)) == 0) {
    site.record->numbers[0] = a;
    site.record->numbers[1] = b;
  }
  return false;
}

}  // namespace tdsl
