#pragma once

#include <span>

#include "frontend/lower/session.h"

namespace tdsl::frontend {

// `op` on any mix of numbers, tensors and elements of index notation, with broadcasting.
Value ApplyScalarOp(const Site& site, ir::ScalarOp op, std::span<const Operand> operands);

// The message for two element types that differ, with the cast that mends it.
Poison ReportMixedTypes(const Site& site, std::string_view verb, const Operand& a,
                        const Operand& b);

// Reports an operand whose element type is outside `domain`.
bool CheckDomain(const Site& site, ir::Domain domain, const Operand& operand, ir::DType dtype);

}  // namespace tdsl::frontend
