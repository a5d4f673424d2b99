#include "transforms/rewriter.h"

#include <utility>

namespace tdsl::transforms {

void Rewriter::Run(ir::Function& function, absl::FunctionRef<void(Rewriter&, ir::Op&)> visit) {
  Rewriter rewriter(function);
  std::vector<ir::Op> ops = std::exchange(function.body.ops, {});
  function.body.ops.reserve(ops.size());
  for (ir::Op& op : ops) {
    rewriter.Update(op.operands);
    rewriter.set_origin(op.origin);
    visit(rewriter, op);
  }
  rewriter.Update(function.body.results);
}

void Rewriter::Replace(ir::ValueId value, ir::ValueId with) {
  replacements_[value] = with;
  if (function()[with].name.empty()) function()[with].name = function()[value].name;
}

const ir::Op* Rewriter::Definition(ir::ValueId value) {
  const std::vector<ir::Op>& ops = function().body.ops;
  for (; indexed_ops_ < ops.size(); ++indexed_ops_) {
    for (ir::ValueId result : ops[indexed_ops_].results) definitions_[result] = indexed_ops_;
  }
  const auto found = definitions_.find(value);
  return found == definitions_.end() ? nullptr : &ops[found->second];
}

void Rewriter::Update(std::vector<ir::ValueId>& values) const {
  for (ir::ValueId& value : values) {
    if (const auto found = replacements_.find(value); found != replacements_.end()) {
      value = found->second;
    }
  }
}

ir::ValueMap<int> CountUses(const ir::Function& function) {
  ir::ValueMap<int> uses(function);
  for (const ir::Op& op : function.body.ops) {
    for (ir::ValueId operand : op.operands) ++uses[operand];
  }
  for (ir::ValueId result : function.body.results) ++uses[result];
  return uses;
}

}  // namespace tdsl::transforms
