// Removes ops that no result depends on.
//
//   a = exp(x); b = log(x); return b   =>   b = log(x); return b

#include <algorithm>
#include <ranges>

#include "absl/algorithm/container.h"
#include "transforms/passes.h"
#include "transforms/rewriter.h"

namespace tdsl::transforms {

void EliminateDeadCode(ir::Module& module) {
  for (ir::Function& function : module.functions) {
    ir::ValueMap<int> uses = CountUses(function);
    const auto is_dead = [&](const ir::Op& op) {
      return absl::c_none_of(op.results, [&](ir::ValueId result) { return uses[result] > 0; });
    };
    for (const ir::Op& op : std::views::reverse(function.body.ops)) {
      if (!is_dead(op)) continue;
      for (ir::ValueId operand : op.operands) --uses[operand];
    }
    std::erase_if(function.body.ops, is_dead);
  }
}

}  // namespace tdsl::transforms
