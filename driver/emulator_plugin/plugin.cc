#include "driver/emulator_plugin/plugin.h"

namespace tdsl::driver {

extern "C" const EmulatorControls tdsl_emulator_controls = {
    emulator::Reset, emulator::ResetCounters, emulator::ReadCounters, emulator::AllocationSizes,
    emulator::LastError};

}  // namespace tdsl::driver
