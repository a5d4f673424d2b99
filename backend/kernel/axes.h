#pragma once

#include "backend/kernel/plan.h"
#include "ir/module.h"

namespace tdsl::backend {

// Orders the axes that neighbouring threads of a reduction run along as its largest operand lies in
// memory, and merges the axes that nothing tells apart. A pointwise plan that transposes gets
// two inner axes, those of its tiles. Every index in `plan` follows.
void ArrangeAxes(const ir::Function& function, Plan& plan);

}  // namespace tdsl::backend
