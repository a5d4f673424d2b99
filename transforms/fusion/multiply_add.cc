// Turns a product whose only use is a sum into one fused multiply-add. The CUDA compiler is not
// allowed to, since it might round one value differently in two kernels.
//
//   p = a * b; y = p + c   =>   y = fma(a, b, c)

#include "transforms/passes.h"
#include "transforms/rewriter.h"

namespace tdsl::transforms {
namespace {

using ir::ScalarOp;

// The application that a compute without a reducer yields, if it is `op` on f32 or f64.
const ir::Apply* YieldOf(const ir::Op* compute_op, ScalarOp op) {
  const ir::Compute* compute = compute_op != nullptr ? AsCompute(*compute_op) : nullptr;
  if (compute == nullptr || compute->reducer) return nullptr;
  const ir::Node& yield = compute->body.nodes[compute->body.yields[0]];
  return IsFloat(yield.dtype) && SizeOf(yield.dtype) >= 4 ? yield.AsApply(op) : nullptr;
}

void Contract(Rewriter& rewriter, const ir::ValueMap<int>& uses, ir::Op& op) {
  const ir::Function& function = rewriter.function();
  const ir::Apply* sum = YieldOf(&op, ScalarOp::kAdd);
  if (sum == nullptr) return;
  const ir::Compute& compute = *op.As<ir::Compute>();
  // Only a sum of two leaves, so that nothing else in the body reads the product.
  if (compute.body.nodes.size() != 3 || compute.body.nodes[1].As<ir::Apply>()) return;
  for (int side : {0, 1}) {
    const auto* read = compute.body.nodes[sum->args[side]].As<ir::Read>();
    const auto* other = compute.body.nodes[sum->args[1 - side]].As<ir::Read>();
    if (read == nullptr || (other != nullptr && other->operand == read->operand)) continue;
    const ir::ValueId product = op.operands[read->operand];
    const ir::Op* producer = rewriter.Definition(product);
    if (uses[product] != 1 || !read->IsPlain() || read->indices != compute.space.vars() ||
        YieldOf(producer, ScalarOp::kMultiply) == nullptr) {
      continue;
    }

    ir::ComputeBuilder builder(function, compute.space);
    const ir::NodeId whole = builder.Inline(*producer, read->indices)[0];
    const ir::NodeId addend =
        other != nullptr ? builder.Load(op.operands[other->operand], other->indices, other->guards)
                         : builder.Add(compute.body.nodes[sum->args[1 - side]]);
    const ir::Apply* factors = builder.node(whole).AsApply(ScalarOp::kMultiply);
    if (factors == nullptr) continue;
    const ir::NodeId fused =
        builder.Call(ScalarOp::kFma, {factors->args[0], factors->args[1], addend});
    return builder.Rebuild(op, {{fused}});
  }
}

}  // namespace

void ContractMultiplyAdds(ir::Module& module) {
  for (ir::Function& function : module.functions) {
    const ir::ValueMap<int> uses = CountUses(function);
    Rewriter::Run(function, [&](Rewriter& rewriter, ir::Op& op) {
      Contract(rewriter, uses, op);
      rewriter.Keep(op);
    });
  }
}

}  // namespace tdsl::transforms
