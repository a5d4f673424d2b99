#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "ir/module.h"
#include "ir/tensor.h"

namespace tdsl::ir {

// Runs `entry`, an exported function of the verified `module`, at any stage. Inputs and outputs are
// whole tensors, in the order of the ports, and the inputs' shapes give the run-time sizes. A
// module that is partitioned, or has `manual` functions, runs as all its devices.
//
// A check that fails gives Aborted, with a message that reads "file:line:col: error: ...".
absl::StatusOr<std::vector<Tensor>> Interpret(const Module& module, const Function& entry,
                                              std::vector<Tensor> inputs);

}  // namespace tdsl::ir
