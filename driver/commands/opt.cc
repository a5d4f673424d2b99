#include "absl/status/status_macros.h"
#include "driver/commands/commands.h"
#include "driver/io/files.h"
#include "ir/printer.h"

namespace tdsl::driver {

absl::Status Opt(const ProgramOptions& program, const std::vector<std::string>& passes) {
  Trace trace(program.trace);
  ABSL_ASSIGN_OR_RETURN(ir::Module module, ReadProgram(program, trace));
  ABSL_RETURN_IF_ERROR(RunPasses(passes, module, trace));
  return WriteStandardOutput(ir::Print(module));
}

}  // namespace tdsl::driver
