#pragma once

#include "backend/kernel/plan.h"

namespace tdsl::backend {

// The ops of a fusion, inlined into one plan. Its axes are not arranged yet, and it has no stages.
Plan Flatten(const ir::Function& function, const ir::Op& fusion, const MemoryPlan& memory);

}  // namespace tdsl::backend
