#pragma once

#include "backend/cuda/syntax.h"
#include "backend/host/api.h"
#include "backend/host/source.h"

namespace tdsl::backend {

// The host function that issues an export's steps, in order, to a tdsl::Call.
cuda::Function BuildSchedule(const Export& entry, SharedSource& source);

}  // namespace tdsl::backend
