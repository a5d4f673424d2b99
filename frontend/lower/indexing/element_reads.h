#pragma once

#include <span>

#include "frontend/lower/indexing/subscripts.h"

// Subscripts inside index notation.
namespace tdsl::frontend {

// One element of the tensor `base`. Indices that may be out of range are checked.
Value ReadElement(const Site& site, const Operand& base, std::span<const Selector> selectors);

// The same, but `otherwise` outside the tensor. Its own indices are checked only there.
Value ReadElementOr(const Site& site, const Operand& base, std::span<const Selector> selectors,
                    absl::FunctionRef<Operand()> otherwise);

}  // namespace tdsl::frontend
