#include "absl/status/status_macros.h"
#include "backend/folder.h"
#include "driver/commands/commands.h"
#include "driver/devices/gpu_recipe.h"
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

absl::Status WriteLibrary(const fs::path& path, const ir::Module& module,
                          const backend::FolderOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Recipe recipe, GpuRecipe(module, options));
  ABSL_ASSIGN_OR_RETURN(const MappedFile library, BuildAndRead(recipe));
  const OutputFile file = {.path = path, .tail = {library.bytes}};
  return WriteAtomically({&file, 1});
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
    if (!options.folder && !options.library) return absl::OkStatus();
  }

  ABSL_RETURN_IF_ERROR(Advance(module, Stage::kFused, trace));
  if (options.library) {
    ABSL_RETURN_IF_ERROR(WriteLibrary(*options.library, module, program.FolderOptions()));
    trace.Lap("build");
  }
  if (!options.folder && options.emit != "cuda") return absl::OkStatus();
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
