#pragma once

#include <string>

#include "ir/module.h"

namespace tdsl::driver {

// One entry point at the two stages that `tdsl explain` reads.
struct ExplainedProgram {
  const ir::Mesh& mesh;
  const ir::Function& propagated;  // Just after Propagate.
  const ir::Function& fused;       // At the end of the pipeline.
};

// Both end with a newline.
std::string ExplainAsText(const ExplainedProgram& program);
std::string ExplainAsJson(const ExplainedProgram& program);

}  // namespace tdsl::driver
