#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/module.h"
#include "ir/symbols.h"
#include "ir/tensor.h"

namespace tdsl::driver {

// For each input of an entry point, its value if that is known.
using SomeInputs = std::vector<std::optional<ir::Tensor>>;

// The checks and run-time sizes of a program that follow from its integer inputs, outside loops and
// branches. They are cheap to work out, however large the rest of the program is.
class IntegerSlice {
 public:
  // `entry` is inlined and not partitioned. Of `inputs`, it matters only which are known.
  IntegerSlice(const ir::Module& module, const ir::Function& entry, const ir::SymbolValues& sizes,
               const SomeInputs& inputs);

  // The sizes, and the symbols that the slice defines; or the failure of one of its checks.
  absl::StatusOr<ir::SymbolValues> Run(const SomeInputs& inputs) const;

 private:
  ir::SymbolValues sizes_;
  ir::Module module_;
  std::vector<int> inputs_;   // Those that it takes.
  std::vector<int> symbols_;  // For each of its outputs.
};

// For each input of `entry` that some check depends on, the least size that such a check names.
std::vector<std::optional<int64_t>> CheckedSizes(const ir::Function& entry,
                                                 const ir::SymbolValues& sizes);

}  // namespace tdsl::driver
