#pragma once

#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "ir/body.h"
#include "ir/module.h"
#include "ir/op.h"

namespace tdsl::ir {

// Builds a compute: its axes, and a body that reads values of `function`.
class ComputeBuilder : public BodyBuilder {
 public:
  explicit ComputeBuilder(const Function& function, Space space = {})
      : function_(function), space_(std::move(space)) {}
  ComputeBuilder(const Function& function, const Shape& parallel);

  // Each returns the new axis's variable. Parallel axes come first.
  Index AddParallelAxis(Dim dim, std::string name = "");
  Index AddReducedAxis(Dim dim, std::string name = "");
  const Space& space() const { return space_; }

  NodeId Load(ValueId value, std::vector<Index> indices, std::vector<Index> guards = {});
  // `otherwise` outside the tensor, and where one of `guards` is negative.
  NodeId LoadOr(ValueId value, std::vector<Index> indices, NodeId otherwise,
                std::vector<Index> guards = {});

  // Gives the element that a read of a value takes. Read::operand means nothing to it.
  using Reader = absl::FunctionRef<NodeId(ValueId, Read)>;

  // Copies the body of the compute `op` with its axes at `position`, and returns its yields.
  // `read` supplies the elements that it reads. Or else they are loaded, under `guards` too.
  std::vector<NodeId> Inline(const Op& op, std::span<const Index> position, Reader read);
  std::vector<NodeId> Inline(const Op& op, std::span<const Index> position,
                             const std::vector<Index>& guards = {});

  // An op with no results yet. Its operands are the values that the yields depend on, each once.
  Op Build(std::span<const NodeId> yields, std::optional<Reducer> reducer = std::nullopt) const;

  // Gives the compute `op` this space and these yields. It keeps all else.
  void Rebuild(Op& op, std::span<const NodeId> yields) const;

 private:
  const Function& function_;
  Space space_;
  std::vector<ValueId> operands_;
  absl::flat_hash_map<ValueId, int> operand_numbers_;
};

// Appends ops to the body of a function.
class Builder {
 public:
  explicit Builder(Function& function) : function_(function) {}

  Function& function() const { return function_; }
  void set_origin(Origin origin) { origin_ = std::move(origin); }

  // Gives `op` the current origin and new results. A loop or a branch needs only its own operands.
  std::vector<ValueId> Add(Op op, std::vector<TensorType> types);
  ValueId Add(Op op, TensorType type);

  ValueId Map(const ComputeBuilder& compute, NodeId yield);
  // The results have the types in `dtypes`, or else the yields'.
  std::vector<ValueId> Reduce(const ComputeBuilder& compute, Reducer reducer,
                              std::span<const NodeId> yields, std::span<const DType> dtypes = {});

  // `target` is a read of the base. See Compute::Role.
  ValueId Update(const ComputeBuilder& compute, NodeId value, NodeId target);

  // A function of one argument, on each element.
  ValueId Convert(ValueId value, DType dtype, ScalarOp op = ScalarOp::kCast);
  // Dimension `d` of the result is dimension `order[d]` of `value`.
  ValueId Transpose(ValueId value, std::span<const int> order);
  ValueId Slice(ValueId value, const Box& box);
  ValueId Reshape(ValueId value, Shape shape);

 private:
  Function& function_;
  Origin origin_;
};

}  // namespace tdsl::ir
