#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "ir/builder.h"
#include "ir/module.h"

namespace tdsl::transforms {

// Rebuilds the body of a function, one op at a time.
class Rewriter : public ir::Builder {
 public:
  // `visit` gets each op, in order and with its operands already replaced. It must Keep the op or
  // Replace its results; whatever it builds takes the op's origin.
  static void Run(ir::Function& function, absl::FunctionRef<void(Rewriter&, ir::Op&)> visit);

  void Keep(ir::Op& op) { function().body.ops.push_back(std::move(op)); }
  // `with` inherits the user's name, if it has none.
  void Replace(ir::ValueId value, ir::ValueId with);

  // The op in the new body that defines `value`; null for a parameter. Valid until one is added.
  const ir::Op* Definition(ir::ValueId value);

 private:
  using Builder::Builder;
  void Update(std::vector<ir::ValueId>& values) const;

  absl::flat_hash_map<ir::ValueId, ir::ValueId> replacements_;
  absl::flat_hash_map<ir::ValueId, int> definitions_;
  int indexed_ops_ = 0;
};

// How many times each value is an operand of an op, or a result of the function.
ir::ValueMap<int> CountUses(const ir::Function& function);

}  // namespace tdsl::transforms
