#pragma once

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "ir/module.h"

// Putting numbers in the place of symbols.
namespace tdsl::ir {

using SymbolValues = absl::flat_hash_map<int, int64_t>;  // By position in Module::symbols.

// Every index in the op's kind, and in a fusion's ops; not in its types, nor in a loop's region.
void ChangeIndices(Op& op, absl::FunctionRef<void(Index&)> change);
void ForEachIndex(const Op& op, absl::FunctionRef<void(const Index&)> visit);
// The symbols in those indices, and in the types of the op's operands and results.
void ForEachSymbol(const Function& function, const Op& op,
                   absl::FunctionRef<void(const Var&)> visit);

// Symbols that `values` lacks stay.
Index Specialize(const Index& index, const SymbolValues& values);
TensorType Specialize(TensorType type, const SymbolValues& values);
// In all ops, types and ports. Its entry points no longer list the sizes that `values` has.
Module Specialize(Module module, const SymbolValues& values);

// With every symbol at its highest value.
Index AtLargest(const Index& index);

}  // namespace tdsl::ir
