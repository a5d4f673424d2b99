#include "transforms/substitute.h"

namespace tdsl::transforms {

const ir::Read* AsMove(const ir::Op& op) {
  const auto* compute = op.As<ir::Compute>();
  if (compute == nullptr || compute->reducer) return nullptr;
  return compute->body.nodes[compute->body.yields[0]].As<ir::Read>();
}

bool WithinBudget(const std::vector<ir::Index>& indices) {
  constexpr int kMaxVariables = 48;
  int variables = 0;
  for (const ir::Index& index : indices) index.ForEachVar([&](const ir::Var&) { ++variables; });
  return variables <= kMaxVariables;
}

void SubstituteReads(const ir::Function& function, ir::Op& op, ElementSupplier element) {
  ir::ComputeBuilder builder(function, op.As<ir::Compute>()->space);
  const std::vector<ir::NodeId> yields =
      builder.Inline(op, builder.space().vars(), [&](ir::ValueId value, ir::Read read) {
        std::vector<ir::Index>& indices = read.indices;
        const std::optional<ir::NodeId> supplied = element(builder, value, indices);
        return supplied ? *supplied : builder.Load(value, std::move(indices));
      });
  builder.Rebuild(op, yields);
}

}  // namespace tdsl::transforms
