#pragma once

#include <cstdint>
#include <span>

#include "backend/memory/plan.h"

namespace tdsl::backend {

// Gives each temporary an offset, so that those that are live at once do not overlap. Returns the
// size of the arena.
int64_t AssignOffsets(std::span<Buffer> buffers);

}  // namespace tdsl::backend
