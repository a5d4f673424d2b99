#pragma once

#include <string>
#include <string_view>

#include "backend/cuda/syntax.h"

namespace tdsl::backend::cuda {

// On one line, however long.
std::string Print(const Expr& expr);

// These wrap lines to 100 columns, and end with a newline.
std::string Print(const Block& block);
std::string Print(const Function& function);
std::string PrintPrototype(const Function& function);
std::string PrintComment(std::string_view text, int indent = 0);

}  // namespace tdsl::backend::cuda
