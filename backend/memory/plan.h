#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/module.h"

namespace tdsl::backend {

inline constexpr int64_t kArenaAlignment = 256;

// Memory that one or more values share.
struct Buffer {
  enum class Kind : uint8_t { kInput, kOutput, kTemporary };
  Kind kind;
  // The value that fills it: of several, the last one written. None for an exchange's staging.
  std::optional<ir::ValueId> value;
  int64_t bytes = 0;  // On the device that needs most.
  // Of a temporary: the first and last op that touch it, and its place in the arena.
  int first = 0;
  int last = 0;
  int64_t offset = 0;
};

struct Place {
  int buffer = -1;
  ir::Index offset;  // In elements. It is a multiple of 16 bytes.
};

struct MemoryPlan {
  std::vector<Buffer> buffers;              // The inputs, then the outputs, then the temporaries.
  ir::ValueMap<Place> places;               // For the values of the function's own block.
  std::vector<std::optional<int>> staging;  // For each op, the buffer that it packs pieces in.
  int64_t arena_bytes = 0;
};

// Where each value of a fused entry point lives. Results are computed straight into the caller's
// buffers, reshapes are aliases, and an all-reduce or all-gather that is the last to use a
// temporary works in place.
MemoryPlan PlanMemory(const ir::Mesh& mesh, const ir::Function& function);

}  // namespace tdsl::backend
