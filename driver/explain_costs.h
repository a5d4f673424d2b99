#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backend/kernel/kernel.h"
#include "backend/memory/plan.h"
#include "ir/module.h"

namespace tdsl::driver {

// What one call does on a device, counted as the emulator counts it.
struct Cost {
  int64_t launches = 0;
  int64_t collectives = 0;
  int64_t bytes_sent = 0;
  int64_t dram_bytes = 0;
  int64_t dram_floor_bytes = 0;
};

struct Step {
  const ir::Op* op;                       // Not a reshape.
  std::optional<backend::Kernel> kernel;  // Of a fusion that is not a matmul.
  Cost cost;
};

// Each figure is the largest on any device, so the steps may add up to more than the total.
struct Costs {
  std::vector<Step> steps;
  Cost total;
};

Costs CountCosts(const ir::Mesh& mesh, const ir::Function& fused, const backend::MemoryPlan& plan);

}  // namespace tdsl::driver
