// The emulator's controls, in a library that is loaded on demand. Linked into the command, the
// emulator's cudaMalloc and ncclAllReduce would capture the calls of code built for real GPUs.
#pragma once

#include "runtime/emulator/control.h"

namespace tdsl::driver {

// Exported as "tdsl_emulator_controls".
struct EmulatorControls {
  decltype(&emulator::Reset) reset;
  decltype(&emulator::ResetCounters) reset_counters;
  decltype(&emulator::ReadCounters) read_counters;
  decltype(&emulator::AllocationSizes) allocation_sizes;
  decltype(&emulator::LastError) last_error;
};

}  // namespace tdsl::driver
