#include "driver/devices/runner.h"

#include <dlfcn.h>

#include <utility>

#include "absl/status/status_macros.h"
#include "driver/error.h"
#include "ir/box.h"

namespace tdsl::driver {
namespace {

// For each port, a tensor for each rank.
using Shards = std::vector<std::vector<ir::Tensor>>;

// The inputs' shards, then room for the outputs'.
Shards Distribute(const Invocation& invocation) {
  const ir::Mesh& mesh = invocation.module.mesh;
  const ir::Function& entry = invocation.entry;
  Shards shards(entry.inputs.size() + entry.outputs.size());
  mesh.ForEachDevice([&](const ir::Device& device) {
    auto next = shards.begin();
    for (size_t i = 0; i < entry.inputs.size(); ++i) {
      next++->push_back(ir::CutShard(invocation.inputs[i], entry.inputs[i], mesh, device));
    }
    for (const ir::Port& port : entry.outputs) {
      const ir::TensorType type = ir::ShardType(port.type, port.sharding, mesh);
      next++->emplace_back(type.dtype, ir::Extents(type.shape, device));
    }
  });
  return shards;
}

}  // namespace

absl::Status CallLibrary(void* library, const RunRequest& request) {
  const auto run = reinterpret_cast<RunFunction>(dlsym(library, "tdsl_run"));
  if (run == nullptr) return Error("cannot call the built program: {}", dlerror());
  const char* failure = run(&request);
  return failure == nullptr ? absl::OkStatus() : Error("{}", failure);
}

absl::StatusOr<std::vector<ir::Tensor>> Invoke(const Invocation& invocation,
                                               absl::FunctionRef<absl::Status(RunRequest)> run) {
  Shards shards = Distribute(invocation);
  std::vector<HostShard> by_rank;
  for (int64_t rank = 0; rank < invocation.module.mesh.Size(); ++rank) {
    for (std::vector<ir::Tensor>& port : shards) {
      by_rank.push_back({port[rank].bytes().data(), port[rank].bytes().size()});
    }
  }
  ABSL_RETURN_IF_ERROR(run({.entry = invocation.entry.name.c_str(),
                            .inputs = static_cast<int>(invocation.entry.inputs.size()),
                            .outputs = static_cast<int>(invocation.entry.outputs.size()),
                            .shards = by_rank.data(),
                            .calls = invocation.calls,
                            .timing = invocation.timing}));

  std::vector<ir::Tensor> results;
  if (invocation.timing != nullptr) return results;
  for (const ir::Port& port : invocation.entry.outputs) {
    const std::vector<ir::Tensor>& parts = shards[invocation.inputs.size() + results.size()];
    ABSL_ASSIGN_OR_RETURN(ir::Tensor whole,
                          ir::AssembleShards(parts, port, invocation.module.mesh));
    results.push_back(std::move(whole));
  }
  return results;
}

}  // namespace tdsl::driver
