#pragma once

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

// One element of an operand.
struct Read {
  int operand;
  std::vector<Index> indices;

  bool operator==(const Read&) const = default;
  template <typename H>
  friend H AbslHashValue(H state, const Read& read) {
    return H::combine(std::move(state), read.operand, read.indices);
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
  // An Index gives the expression's value, as an i32 or an i64.
  std::variant<Scalar, Index, Read, Apply> what;

  template <typename T>
  const T* As() const {
    return std::get_if<T>(&what);
  }
  // The application, if it is of `op`.
  const Apply* AsApply(ScalarOp op) const;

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
  // For an op whose type follows from its arguments.
  NodeId Call(ScalarOp op, absl::InlinedVector<NodeId, 3> args);

  const Node& node(NodeId id) const { return nodes_[id]; }

  // The nodes that `yields` depend on.
  Body Finish(std::span<const NodeId> yields) const;

 private:
  std::optional<NodeId> Simplify(const Apply& apply, DType dtype);
  bool IsNumber(NodeId id, double value) const;

  std::vector<Node> nodes_;
  absl::flat_hash_map<Node, NodeId> known_;
};

}  // namespace tdsl::ir
