#pragma once

#include <span>

#include "backend/kernel/flat_plan.h"
#include "backend/kernel/kernel.h"

namespace tdsl::backend {

// The most of these equal plans that the table of one launch can hold.
int BatchCapacity(std::span<const FlatPlan> members);

// One kernel for fusions with equal flat plans. A block looks up its tensors in a table.
Kernel BuildBatch(const Surroundings& around, std::span<const ir::Op* const> fusions);

}  // namespace tdsl::backend
