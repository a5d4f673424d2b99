#pragma once

#include <string_view>

#include "frontend/lower/session.h"

namespace tdsl::frontend {

// The operator is `site.name`.
Value ApplyUnary(const Site& site, const Operand& operand);
Value ApplyBinary(const Site& site, const Operand& left, const Operand& right);

bool IsComparison(std::string_view op);

// `base.name`: a property of a tensor, or a global of a module.
Value TakeMember(const Site& site, const Operand& base, const syntax::Identifier& name);

}  // namespace tdsl::frontend
