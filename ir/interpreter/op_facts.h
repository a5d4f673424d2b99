#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "ir/module.h"

namespace tdsl::ir::interpreter {

// What is worked out once about an op, however often it runs.
struct OpFacts {
  std::vector<ValueId> dying;  // Its operands and results that nothing after it needs.
  bool uses_device = false;    // In its indices, or in the types of its results.
};

struct ModuleFacts {
  explicit ModuleFacts(const Module& module);

  absl::flat_hash_map<const Op*, OpFacts> ops;
  // The results of each block that nothing after the block needs.
  absl::flat_hash_map<const Block*, std::vector<ValueId>> dying;
  bool devices_differ;  // Otherwise one device stands for all.
};

}  // namespace tdsl::ir::interpreter
