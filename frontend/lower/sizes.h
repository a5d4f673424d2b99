#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "frontend/lower/session.h"

// Sizes that are known only at run time: declaring, naming and comparing them.
namespace tdsl::frontend {

// The value of `dim name <= bound`.
Value DeclareDim(Session& session, const std::string& name, const Operand& bound);

// The counter of a loop. Subscripts that stay in range for 0 to `trips` - 1 need no check.
ir::Var NewCounter(Session& session, const std::string& name, const ir::Index& trips);

// Fills in Function::sizes once an entry point is complete, and reports a `dim` that it uses but
// that its inputs do not determine.
void ListSizes(Session& session, const syntax::Identifier& name, ir::Function& entry);

// For messages: "8", "S + 1".
std::string SizeText(const Session& session, const ir::Index& size);

// "S and S + 1 differ".
std::string Differ(const Session& session, const std::pair<ir::Index, ir::Index>& sizes);

// It has a name if `extent` is a `dim`.
ir::Dim NamedDim(const Session& session, const ir::Index& extent);

// Of two dimensions that must be equal, the one that says more: a constant, or else a name.
ir::Dim JointDim(const ir::Dim& a, const ir::Dim& b);

// max(size, 0), in the form that all extents have, so that equal ones compare equal.
ir::Index AtLeastZero(const ir::Index& size);

// False if they differ whatever the run-time sizes are.
bool MayBeEqual(const ir::Index& a, const ir::Index& b);

// Checks at run time that two sizes are equal, unless that is proved. The message is
// "<what>: 3 and 4 differ".
void RequireEqual(const Site& site, const ir::Index& a, const ir::Index& b, std::string_view what);

// `tensor` with `shape`, each of whose sizes MayBeEqual to its own. See RequireEqual.
Tensor RequireShape(const Site& site, const Tensor& tensor, const ir::Shape& shape,
                    std::string_view what);

}  // namespace tdsl::frontend
