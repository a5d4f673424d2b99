#pragma once

#include "frontend/lower/session.h"

namespace tdsl::frontend {

// Adds an exported function to the module. It has a port for each tensor of its parameters and
// results, named by the dotted path to that tensor.
void LowerEntryPoint(Session& session, const UserFunction& entry);

}  // namespace tdsl::frontend
