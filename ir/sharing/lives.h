#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "ir/module.h"

namespace tdsl::ir {

// When the values of a fused function are needed. Time counts through the steps: each op, in the
// order of ForEachOp, and the end of each block. Step s reads at time 2 * s, and writes at 2 * s
// + 1.
struct Lives {
  struct Span {
    int first;
    int last;
  };
  struct Step {
    const Op* op;  // Null for the end of a block.
    int number;    // Of the op, or of the last op so far, in the order of ForEachOp.
  };

  explicit Lives(const Function& function);

  // The sources that may be read when `value` is: its own, and those that it is picked from.
  void ForEachSource(ValueId value, absl::FunctionRef<void(ValueId)> visit) const;

  ValueMap<ValueId> source;  // The value that it is a reshape of, or itself.
  // Of a source. What only one side of a branch needs leaves a gap in the other.
  ValueMap<std::vector<Span>> spans;
  ValueMap<const Op*> picks;
  std::vector<Step> steps;
};

// Whether `op` may write `result` over the source `operand`: no element is read after it is
// written.
bool MayOverwrite(const Function& function, const Lives& lives, const Op& op, ValueId operand,
                  ValueId result);

}  // namespace tdsl::ir
