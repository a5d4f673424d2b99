#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/interpreter/place.h"
#include "ir/module.h"
#include "ir/tensor.h"

namespace tdsl::ir::interpreter {

// Values and devices share a tensor. It is changed in place only through its last reference.
using TensorRef = std::shared_ptr<Tensor>;
using TensorRefs = std::vector<TensorRef>;

// Runs on one device an op that has no region, is no call, and needs no other device.
absl::StatusOr<TensorRefs> RunLocalOp(const Mesh& mesh, const Function& function, const Op& op,
                                      TensorRefs operands, const Place& place);

}  // namespace tdsl::ir::interpreter
