#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "driver/integer_slice.h"
#include "ir/module.h"
#include "ir/symbols.h"

namespace tdsl::driver {

// The names and values that follow --at.
using SettingTexts = std::vector<std::pair<std::string, std::string>>;

struct Settings {
  ir::SymbolValues sizes;
  SomeInputs scalars;
};

// It is an error if a name is neither a size nor a scalar input of `entry`, or its value cannot be.
absl::StatusOr<Settings> ReadSettings(const ir::Module& module, const ir::Function& entry,
                                      const SettingTexts& texts);

// Gives the sizes of `entry` that have no value their largest.
void DefaultToBounds(const ir::Module& module, const ir::Function& entry, ir::SymbolValues& sizes);

std::vector<ir::Port> AtSizes(std::vector<ir::Port> ports, const ir::SymbolValues& sizes);

}  // namespace tdsl::driver
