#include "driver/commands/commands.h"

namespace tdsl::driver {

absl::Status Check(const ProgramOptions& program) {
  Trace trace(program.trace);
  return ReadProgram(program, trace).status();
}

}  // namespace tdsl::driver
