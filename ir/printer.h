#pragma once

#include <string>

#include "ir/module.h"
#include "ir/spelling.h"  // IWYU pragma: export

namespace tdsl::ir {

// The text that docs/ir.md describes. Reading it back and printing again gives the same text.
std::string Print(const Module& module);

}  // namespace tdsl::ir
