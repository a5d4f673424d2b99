#pragma once

#include <optional>
#include <span>
#include <string>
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

// NumPy's broadcasting. On a conflict it gives the two sizes, and leaves `shape` half widened.
std::optional<std::pair<int64_t, int64_t>> Broadcast(ir::Shape& shape, const ir::Shape& other);

// Reads a Constant or a Tensor, broadcast against the axes of `compute`.
ir::NodeId LoadBroadcast(ir::ComputeBuilder& compute, const Value& value);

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
