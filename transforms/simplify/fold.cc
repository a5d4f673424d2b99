// Folds constants, and puts what costs nothing to compute inside its users: data movement, and
// small functions of the position alone. Empty results and empty reductions become constants.
//
//   t[i, j] = x[j, i]
//   two[i, j] = 1 + 1               =>   y[i, j] = x[j, i + 1] * 2
//   y[i, j] = t[i + 1, j] * two[i, j]

#include "absl/algorithm/container.h"
#include "ir/matmul.h"
#include "ir/scalar_eval.h"
#include "transforms/passes.h"
#include "transforms/rewriter.h"
#include "transforms/substitute.h"

namespace tdsl::transforms {
namespace {

using ir::ValueId;

// Such as a constant, a range or a causal mask.
bool IsSmallGenerator(const ir::Op& op) {
  constexpr int kMaxNodes = 8;
  const auto* compute = op.As<ir::Compute>();
  return compute != nullptr && !compute->reducer && op.operands.empty() &&
         compute->body.nodes.size() <= kMaxNodes;
}

const ir::Scalar* AsSplat(const ir::Op* op) {
  if (op == nullptr || !IsSmallGenerator(*op)) return nullptr;
  const ir::Body& body = op->As<ir::Compute>()->body;
  return body.nodes[body.yields[0]].As<ir::Scalar>();
}

void ReplaceBySplat(Rewriter& rewriter, ValueId value, ir::Scalar element) {
  const ir::TensorType type = rewriter.function().type(value);
  ir::ComputeBuilder splat(rewriter.function(), type.shape);
  rewriter.Replace(value, rewriter.Map(splat, splat.Constant(type.dtype, element)));
}

void FoldEmptyCompute(Rewriter& rewriter, const ir::Op& op) {
  const ir::Compute& compute = *op.As<ir::Compute>();
  const ir::Body& body = compute.body;
  const std::optional<ir::Reducer> reducer = compute.reducer;
  for (int i = 0; i < op.results.size(); ++i) {
    const ir::DType accumulator = body.nodes[body.yields[i]].dtype;
    const ir::Scalar identity = reducer ? Identity(*reducer, i, accumulator) : ir::Scalar();
    const ir::DType dtype = rewriter.function().type(op.results[i]).dtype;
    ReplaceBySplat(rewriter, op.results[i], Convert(identity, accumulator, dtype));
  }
}

void FoldCompute(Rewriter& rewriter, ir::Op& op) {
  const ir::Function& function = rewriter.function();
  const ir::Space& space = op.As<ir::Compute>()->space;
  if (absl::c_any_of(space.axes, [](const ir::Axis& axis) { return axis.dim.extent == 0; })) {
    return FoldEmptyCompute(rewriter, op);
  }

  // A matmul's operands have to be in memory for the library to take it.
  const bool takes_generators = !AsContraction(function, op);
  SubstituteReads(function, op,
                  [&](ir::ComputeBuilder& builder, ValueId value, const auto& indices) {
                    std::optional<ir::NodeId> element;
                    const ir::Op* producer = rewriter.Definition(value);
                    if (producer == nullptr) return element;
                    const ir::Read* move = AsMove(*producer);
                    if (move != nullptr ? WithinBudget(SubstituteAxes(move->indices, indices))
                                        : takes_generators && IsSmallGenerator(*producer)) {
                      element = builder.Inline(*producer, indices)[0];
                    }
                    return element;
                  });

  const ir::Read* move = AsMove(op);
  if (move != nullptr && move->indices == space.vars() &&
      function.type(op.operands[0]) == function.type(op.results[0])) {
    return rewriter.Replace(op.results[0], op.operands[0]);
  }
  rewriter.Keep(op);
}

void FoldReshape(Rewriter& rewriter, ir::Op& op) {
  const ir::Op* producer = rewriter.Definition(op.operands[0]);
  const ir::TensorType& type = rewriter.function().type(op.results[0]);
  if (type.MaxElements() == 0) return ReplaceBySplat(rewriter, op.results[0], ir::Scalar());
  if (const ir::Scalar* element = AsSplat(producer)) {
    return ReplaceBySplat(rewriter, op.results[0], *element);
  }
  if (producer != nullptr && producer->As<ir::Reshape>()) op.operands = producer->operands;
  if (rewriter.function().type(op.operands[0]) == type) {
    return rewriter.Replace(op.results[0], op.operands[0]);
  }
  rewriter.Keep(op);
}

}  // namespace

void Fold(ir::Module& module) {
  for (ir::Function& function : module.functions) {
    Rewriter::Run(function, [](Rewriter& rewriter, ir::Op& op) {
      if (op.As<ir::Compute>()) return FoldCompute(rewriter, op);
      if (op.As<ir::Reshape>()) return FoldReshape(rewriter, op);
      rewriter.Keep(op);
    });
  }
}

}  // namespace tdsl::transforms
