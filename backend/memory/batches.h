#pragma once

#include <cstdint>
#include <span>

#include "backend/memory/plan.h"
#include "ir/module.h"

namespace tdsl::backend {

// Finds the kernels that can be one launch, and has all their results alive from then on. `live` is
// ir::Sharing::live. The plan has its places, and no offsets yet.
void FormBatches(const ir::Mesh& mesh, const ir::Function& function, std::span<const int64_t> live,
                 MemoryPlan& plan);

}  // namespace tdsl::backend
