#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "ir/module.h"

namespace tdsl::ir {

// Which values of a fused entry point lie in one buffer. These must: a base and its updated value;
// all that stands for one value that a loop carries or a branch gives; a result and its port.
// A pointwise kernel also writes over an operand that dies there, where that lowers the peak.
struct Sharing {
  // What a temporary counts for when orders are compared: its bytes, unless it is too small to be
  // worth a launch.
  static int64_t Weight(int64_t bytes) { return bytes > 4096 ? bytes : 0; }

  struct Buffer {
    std::vector<ValueId> values;  // Without their reshapes.
    std::optional<int> port;  // Counting the inputs and then the outputs; of `inout`, the input.
    bool is_picked = false;   // It is one of several other buffers.
    // The first and the last op that may touch it, in the order of ForEachOp.
    int first = 0;
    int last = 0;
    int64_t weight = 0;  // Of a temporary.
  };

  // A loop's body may compute the next value beside the current one. Their two buffers then change
  // places after each trip.
  struct Swap {
    const Op* loop;
    int current;
    int next;
  };

  // A use that needs a copy of its value: the value is needed later, or its buffer is the caller's.
  struct Conflict {
    const Op* op;        // The user; or null, and then...
    const Block* block;  // ...the block that gives it.
    int position;        // Among the op's operands, or the block's results.
  };

  std::vector<Buffer> buffers;
  ValueMap<int> buffer_of;  // -1 for a value that is private to a fusion.
  std::vector<Swap> swaps;
  std::vector<Conflict> conflicts;
  std::vector<int64_t> live;  // The weight that is alive at each op, in the order of ForEachOp.

  int64_t Peak() const;
};

Sharing ShareBuffers(const Function& function);

}  // namespace tdsl::ir
