#pragma once

#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "ir/module.h"

namespace tdsl::transforms {

// Why the op that gives a value is not in the kernel of another op.
struct Refusal {
  std::vector<ir::ValueId> other;  // The other op's results.
  std::string_view reason;         // "It" is the value, and "the second" the other op's step.
};

using Refusals = absl::flat_hash_map<ir::ValueId, std::vector<Refusal>>;

// What Fuse turns down in this function. Values that it stores keep their ids.
Refusals FindRefusals(ir::Function function);

}  // namespace tdsl::transforms
