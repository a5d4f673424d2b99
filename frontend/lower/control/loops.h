#pragma once

#include "frontend/lower/frame.h"

// Chooses between lowering the body of a loop once and unrolling it. Both mean the same.
namespace tdsl::frontend {

void RunFor(Frame& frame, const syntax::For& loop, const Site& site);
void RunWhile(Frame& frame, const syntax::While& loop, const Site& site);

}  // namespace tdsl::frontend
