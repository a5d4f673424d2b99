#pragma once

#include <vector>

#include "backend/memory/plan.h"
#include "driver/explain.h"
#include "driver/explain_report.h"

namespace tdsl::driver {

// For each launch that directly follows another, why the two are not one.
std::vector<Report::Boundary> FindBoundaries(const ExplainedProgram& program,
                                             const backend::MemoryPlan& plan);

}  // namespace tdsl::driver
