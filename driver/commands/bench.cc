#include <vector>

#include "absl/status/status_macros.h"
#include "driver/bench_report.h"
#include "driver/commands/commands.h"
#include "driver/devices/emulator.h"
#include "driver/devices/gpu.h"
#include "driver/io/files.h"
#include "driver/tensors/inputs.h"

namespace tdsl::driver {
namespace {

constexpr Timing kOnGpus = {.samples = 31, .most_sets = 32, .copy_bytes = size_t{512} << 20};
// The least that takes every path.
constexpr Timing kRehearsal = {.samples = 1, .most_sets = 2, .copy_bytes = size_t{1} << 20};

// Without GPUs, in the emulator.
absl::StatusOr<Measurement> Measure(const ProgramOptions& program, const ir::Module& module,
                                    const ir::Function& entry, const std::optional<Gpus>& gpus,
                                    size_t steps) {
  const size_t ranks = module.mesh.Size();
  std::vector<std::vector<double>> step_times(ranks, std::vector<double>(steps));
  std::vector<RankTimes> times(ranks);
  for (size_t rank = 0; rank < ranks; ++rank) times[rank].steps = step_times[rank].data();
  Timing timing = gpus ? kOnGpus : kRehearsal;
  timing.steps = static_cast<int>(steps);
  timing.ranks = times.data();

  ABSL_ASSIGN_OR_RETURN(const std::vector<ir::Tensor> inputs, GatherInputs(entry, {}, /*seed=*/0));
  const Invocation invocation = {.module = module,
                                 .entry = entry,
                                 .inputs = inputs,
                                 .folder = program.RunnerOptions(gpus ? gpus->arch : std::nullopt),
                                 .timing = &timing};
  Stats unused;
  const auto outcome = gpus ? RunOnGpus(invocation, *gpus) : RunInEmulator(invocation, 0, unused);
  ABSL_RETURN_IF_ERROR(outcome.status());

  Measurement measurement = {.entry = entry.name,
                             .emulated = !gpus,
                             .samples = timing.samples,
                             .sets = timing.sets,
                             .past_cache = timing.past_cache};
  for (size_t rank = 0; rank < ranks; ++rank) {
    // A copy reads each byte and writes it.
    const double bandwidth = 2 * static_cast<double>(timing.copy_bytes) / times[rank].copy;
    measurement.ranks.push_back({times[rank].call, bandwidth, step_times[rank]});
  }
  return measurement;
}

}  // namespace

absl::Status Bench(const ProgramOptions& program, const BenchOptions& options) {
  Trace trace(program.trace);
  ABSL_ASSIGN_OR_RETURN(ir::Module propagated, ReadProgram(program, trace));
  ABSL_RETURN_IF_ERROR(Advance(propagated, Stage::kPropagated, trace));
  ABSL_ASSIGN_OR_RETURN(const ir::Function* before, SoleEntryPoint(propagated));
  ir::Module fused = propagated;
  ABSL_RETURN_IF_ERROR(Advance(fused, Stage::kFused, trace));
  ABSL_ASSIGN_OR_RETURN(const ir::Function* entry, SoleEntryPoint(fused));
  const auto report = BuildReport({fused.mesh, *before, *entry});

  std::optional<Gpus> gpus;
  if (options.device == "gpu") {
    const int ranks = static_cast<int>(fused.mesh.Size());
    ABSL_ASSIGN_OR_RETURN(gpus, FindGpus(ranks, ranks));
  }
  const size_t steps = report.kernels.size() + report.collectives.size();
  ABSL_ASSIGN_OR_RETURN(const Measurement measured, Measure(program, fused, *entry, gpus, steps));
  trace.Lap("measure");

  if (options.trace) {
    const OutputFile file = {*options.trace, BenchAsTrace(report, measured)};
    ABSL_RETURN_IF_ERROR(WriteAtomically({&file, 1}));
  }
  return WriteStandardOutput(options.json ? BenchAsJson(report, measured)
                                          : BenchAsText(report, measured));
}

}  // namespace tdsl::driver
