#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "ir/dtype.h"
#include "ir/index.h"
#include "ir/scalar.h"

namespace tdsl::ir {

// A position in Body::nodes.
using NodeId = int;

// One element of an operand. Where a guard is negative it touches no memory, and its value means
// nothing: a `where` has to discard it. Everywhere else the indices are within bounds.
struct Read {
  int operand;
  std::vector<Index> indices;
  std::vector<Index> guards;

  // Whether it has no guards, and no subscript that depends on data.
  bool IsPlain() const;

  bool operator==(const Read&) const = default;
  template <typename H>
  friend H AbslHashValue(H state, const Read& read) {
    return H::combine(std::move(state), read.operand, read.indices, read.guards);
  }
};

struct Apply {
  ScalarOp op;
  absl::InlinedVector<NodeId, 3> args;

  bool operator==(const Apply&) const = default;
  template <typename H>
  friend H AbslHashValue(H state, const Apply& apply) {
    return H::combine(std::move(state), apply.op, apply.args);
  }
};

struct Node {
  DType dtype;
  // An Index gives the expression's value as an i32 or an i64, or as a bool whether it is >= 0.
  std::variant<Scalar, Index, Read, Apply> what;

  template <typename T>
  const T* As() const {
    return std::get_if<T>(&what);
  }
  // The application, if it is of `op`.
  const Apply* AsApply(ScalarOp op) const;

  // Its own expression, or a read's subscripts and guards.
  void ForEachIndex(absl::FunctionRef<void(const Index&)> visit) const;
  void ChangeIndices(absl::FunctionRef<void(Index&)> change);
  // The nodes that it uses: as arguments, or in its indices.
  void ForEachInput(absl::FunctionRef<void(NodeId)> visit) const;
  // Makes it use node `ids[n]` for each node `n`, and puts its axes at `position` if that is given.
  void Renumber(std::span<const NodeId> ids, std::optional<std::span<const Index>> position = {});

  bool operator==(const Node&) const = default;
  template <typename H>
  friend H AbslHashValue(H state, const Node& node) {
    return H::combine(std::move(state), node.dtype, node.what);
  }
};

// Scalar code in SSA form: a node uses only those before it.
struct Body {
  std::vector<Node> nodes;
  std::vector<NodeId> yields;

  bool operator==(const Body&) const = default;
};

// Builds a body, folding constants, applying identities that hold for NaN, infinities and signed
// zeros too, and sharing equal nodes.
class BodyBuilder {
 public:
  NodeId Add(Node node);

  NodeId Constant(DType dtype, Scalar value) { return Add({dtype, value}); }
  NodeId Number(DType dtype, double value);  // Converted to `dtype`.
  NodeId Position(DType dtype, Index index) { return Add({dtype, std::move(index)}); }
  NodeId Cast(NodeId value, DType dtype) { return Add({dtype, Apply{ScalarOp::kCast, {value}}}); }
  // Whether all of `guards` are >= 0.
  NodeId Satisfied(std::span<const Index> guards);
  // An integer node, as an index. To tell a subscript that is outside [0, size) from one that is
  // inside, clamp it into [-1, size].
  Index Clamped(NodeId value, Range range) const;
  // For an op whose type follows from its arguments.
  NodeId Call(ScalarOp op, absl::InlinedVector<NodeId, 3> args);

  const Node& node(NodeId id) const { return nodes_[id]; }

  // The nodes that `yields` depend on.
  Body Finish(std::span<const NodeId> yields) const;

 private:
  std::optional<NodeId> Simplify(const Apply& apply, DType dtype);

  std::vector<Node> nodes_;
  absl::flat_hash_map<Node, NodeId> known_;
};

}  // namespace tdsl::ir
