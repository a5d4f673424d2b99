#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "driver/integer_slice.h"
#include "ir/module.h"
#include "ir/symbols.h"

namespace tdsl::driver {

// For each input that `inputs` lacks and that the program uses as an index, the largest value that
// passes its checks. Where checks tie inputs together, earlier ones get the room.
absl::StatusOr<std::vector<std::optional<int64_t>>> LargestIndices(const ir::Module& module,
                                                                   const ir::SymbolValues& sizes,
                                                                   const SomeInputs& inputs);

}  // namespace tdsl::driver
