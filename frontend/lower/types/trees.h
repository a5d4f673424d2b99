#pragma once

#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "frontend/lower/session.h"

// Comparing and combining values that have parts: tuples, structs, arrays and closures.
namespace tdsl::frontend {

// Whether they are one and the same value.
bool Identical(const Value& a, const Value& b);

// Whether both have parts, and are alike but for those.
bool SameNode(const Value& a, const Value& b);

// A value of the structure that all of `trees` have, with `combine` of their leaves at each place.
// Where their structures differ, `combine` is given the differing parts.
Value ZipLeaves(std::span<const Value> trees,
                absl::FunctionRef<Value(std::span<const Value>)> combine);

// The one type that both numbers or tensors can take, if any.
std::optional<ir::TensorType> CommonType(const Value& a, const Value& b);

// A number or a tensor as a tensor of `type`, to which it must be able to adapt and broadcast.
// Absent gives zeros.
Tensor Materialize(const Site& site, const Value& value, const ir::TensorType& type);

// Whether `holds` is true of a variable in the sizes of a tensor, or in a run-time number.
bool AnyVar(const Value& leaf, absl::FunctionRef<bool(const ir::Var&)> holds);
bool UsesSymbolsFrom(const Value& leaf, size_t first);

}  // namespace tdsl::frontend
