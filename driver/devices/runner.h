#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "driver/devices/build_cache.h"
#include "ir/module.h"
#include "ir/tensor.h"
#include "runtime/host/run_request.h"

namespace tdsl::driver {

// Calls of the generated code for a fused module. Tensors are whole, in the order of the ports.
struct Invocation {
  const ir::Module& module;
  const ir::Function& entry;
  const std::vector<ir::Tensor>& inputs;
  backend::FolderOptions folder;
  int calls;
};

using Observer = absl::FunctionRef<void(RunEvent event, size_t workspace_bytes)>;

// Builds the generated folder as `recipe` says, gives each rank its shards, and joins the results.
// It is an error if replicas disagree.
absl::StatusOr<std::vector<ir::Tensor>> Invoke(const Invocation& invocation, Recipe recipe,
                                               Observer observer);

}  // namespace tdsl::driver
