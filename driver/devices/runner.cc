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

absl::Status Call(RunFunction run, const Invocation& invocation, Shards& shards,
                  Observer observer) {
  std::vector<HostShard> by_rank;
  for (int64_t rank = 0; rank < invocation.module.mesh.Size(); ++rank) {
    for (std::vector<ir::Tensor>& port : shards) {
      by_rank.push_back({port[rank].bytes().data(), port[rank].bytes().size()});
    }
  }
  const RunRequest request = {
      .entry = invocation.entry.name.c_str(),
      .inputs = static_cast<int>(invocation.entry.inputs.size()),
      .outputs = static_cast<int>(invocation.entry.outputs.size()),
      .shards = by_rank.data(),
      .calls = invocation.calls,
      .observe = [](void* self, RunEvent event,
                    size_t bytes) { (*static_cast<Observer*>(self))(event, bytes); },
      .observer = &observer};
  const char* failure = run(&request);
  return failure == nullptr ? absl::OkStatus() : Error("{}", failure);
}

}  // namespace

absl::StatusOr<std::vector<ir::Tensor>> Invoke(const Invocation& invocation, Recipe recipe,
                                               Observer observer) {
  backend::FolderOptions options = invocation.folder;
  options.with_runner = true;
  recipe.files = backend::GenerateFolder(invocation.module, options);
  ABSL_ASSIGN_OR_RETURN(void* library, BuildAndLoad(recipe));
  const auto run = reinterpret_cast<RunFunction>(dlsym(library, "tdsl_run"));
  if (run == nullptr) return Error("cannot call the built program: {}", dlerror());

  Shards shards = Distribute(invocation);
  ABSL_RETURN_IF_ERROR(Call(run, invocation, shards, observer));

  std::vector<ir::Tensor> results;
  for (const ir::Port& port : invocation.entry.outputs) {
    const std::vector<ir::Tensor>& parts = shards[invocation.inputs.size() + results.size()];
    ABSL_ASSIGN_OR_RETURN(ir::Tensor whole,
                          ir::AssembleShards(parts, port, invocation.module.mesh));
    results.push_back(std::move(whole));
  }
  return results;
}

}  // namespace tdsl::driver
