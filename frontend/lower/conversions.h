#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "frontend/lower/session.h"

// How a value takes another element type or shape.
namespace tdsl::frontend {

// Whether a weak value may take `dtype`: never bool, and a float never an integer type.
bool CanAdapt(const Value& value, ir::DType dtype);

// A value that CanAdapt, or that has the type already. Reports an integer that does not fit.
Value Adapt(const Site& site, const Operand& operand, ir::DType dtype);

// A written cast.
Value Cast(const Site& site, const Operand& operand, ir::DType dtype);
Constant CastConstant(const Value& number, ir::DType dtype);

// "; write f32(x)".
std::string CastAdvice(const Operand& operand, ir::DType dtype);

// Reports an operand that neither has `dtype` nor can adapt to it. `what` names it.
bool CheckElementType(const Site& site, const Operand& operand, ir::DType dtype,
                      std::string_view what);

// Whether it stretches in broadcasting: it is 1, or at most 1, like that of x[-1:].
inline bool IsUnit(const ir::Dim& dim) { return dim.extent.bound() == 1; }

// NumPy's broadcasting. On a conflict it gives the two sizes, and leaves `shape` half widened.
// Run-time sizes that may be equal are left to CheckBroadcast.
std::optional<std::pair<ir::Index, ir::Index>> Broadcast(ir::Shape& shape, const ir::Shape& other);

// Checks at run time those sizes of `value` that are not proved to match `shape`.
void CheckBroadcast(const Site& site, const Value& value, const ir::Shape& shape);

// A Constant or a Tensor of this element type that broadcasts to this shape.
Value AsBroadcast(const Site& site, const Operand& operand, const ir::TensorType& type,
                  std::string_view what);

// Reads a Constant or a Tensor, broadcast against the axes of `compute`, or against `position`, in
// which each item is one of those axes or 0.
ir::NodeId LoadBroadcast(ir::ComputeBuilder& compute, const Value& value);
ir::NodeId LoadBroadcast(ir::ComputeBuilder& compute, const Value& value,
                         std::span<const ir::Index> position);

// A number, a Size or a Formula, converted to `dtype`.
ir::NodeId NumberNode(ir::BodyBuilder& body, const Value& number, ir::DType dtype);

// A Constant or a Tensor, broadcast to `shape`.
Value Fill(const Site& site, const Operand& operand, const ir::Shape& shape);

// An index of the enclosing index notation, or arithmetic on such.
Element IndexElement(Emitter& emitter, ir::Index index, int size);

// A scalar as a node of Emitter::elements. A weak one is converted to `dtype`.
std::optional<ir::NodeId> AsNode(const Site& site, const Operand& operand, ir::DType dtype);

// `op` on scalars, each taken by AsNode.
std::optional<ir::NodeId> ApplyInType(const Site& site, ir::ScalarOp op,
                                      std::span<const Operand> operands, ir::DType dtype);

// i32 if it holds every value of `index`, else i64.
ir::DType PositionType(const ir::Index& index);

}  // namespace tdsl::frontend
