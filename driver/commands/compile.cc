#include "absl/status/status_macros.h"
#include "backend/folder.h"
#include "driver/commands/commands.h"
#include "driver/io/files.h"
#include "driver/io/output_folder.h"
#include "ir/printer.h"

namespace tdsl::driver {
namespace {

std::optional<Stage> StageToPrint(const CompileOptions& options) {
  if (options.emit == "ir") return Stage::kSimplified;
  if (options.emit == "partitioned") return Stage::kPartitioned;
  if (options.emit == "fused") return Stage::kFused;
  return std::nullopt;
}

}  // namespace

absl::Status Compile(const ProgramOptions& program, const CompileOptions& options) {
  Trace trace(program.trace);
  ABSL_ASSIGN_OR_RETURN(ir::Module module, ReadProgram(program, trace));
  ABSL_RETURN_IF_ERROR(EntryPoints(module).status());
  if (const std::optional<Stage> stage = StageToPrint(options)) {
    ABSL_RETURN_IF_ERROR(Advance(module, *stage, trace));
    ABSL_RETURN_IF_ERROR(WriteStandardOutput(ir::Print(module)));
    trace.Lap("print");
    if (!options.folder) return absl::OkStatus();
  }

  ABSL_RETURN_IF_ERROR(Advance(module, Stage::kFused, trace));
  const auto files = backend::GenerateFolder(module, program.FolderOptions());
  trace.Lap("generate");
  if (options.emit == "cuda") {
    ABSL_RETURN_IF_ERROR(WriteStandardOutput(files.front().text));
  }
  if (options.folder) {
    ABSL_RETURN_IF_ERROR(WriteFolder(*options.folder, files));
  }
  trace.Lap("write");
  return absl::OkStatus();
}

}  // namespace tdsl::driver
