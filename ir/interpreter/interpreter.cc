#include "ir/interpreter/interpreter.h"

#include <memory>
#include <new>
#include <utility>

#include "absl/status/status_macros.h"
#include "fmt/format.h"
#include "fmt/ranges.h"
#include "ir/interpreter/frame.h"
#include "ir/sizes.h"

namespace tdsl::ir {
namespace interpreter {
namespace {

absl::StatusOr<SymbolValues> CheckInputs(const Module& module, const Function& entry,
                                         std::span<const Tensor> inputs) {
  std::vector<std::vector<int64_t>> shapes;
  for (const Tensor& input : inputs) shapes.push_back(input.shape());
  ABSL_ASSIGN_OR_RETURN(SymbolValues sizes, InferSizes(module, entry, shapes));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = entry.inputs[i];
    if (inputs[i].dtype() == port.type.dtype) continue;
    return absl::InvalidArgumentError(fmt::format("'{}' has type {}, not {}{}", port.name,
                                                  Describe(port.type), Name(inputs[i].dtype()),
                                                  shapes[i]));
  }
  return sizes;
}

Machine MakeMachine(const Module& module, const SymbolValues& sizes) {
  Machine machine{module, ModuleFacts(module)};
  Place place{Device(module.mesh.axes.size()), std::vector<int64_t>(module.symbols.size())};
  for (const auto& [id, value] : sizes) place.symbols[id] = value;
  const MeshAxes axes = machine.facts.devices_differ ? module.mesh.AllAxes() : MeshAxes();
  module.mesh.ForEachInGroup(axes, place.device, [&](const Device& device) {
    machine.places.push_back({device, place.symbols});
  });
  return machine;
}

Port WithSizes(Port port, const SymbolValues& sizes) {
  port.type = Specialize(std::move(port.type), sizes);
  return port;
}

absl::StatusOr<std::vector<Tensor>> RunEntry(const Module& module, const Function& entry,
                                             std::vector<Tensor> inputs) {
  ABSL_ASSIGN_OR_RETURN(const SymbolValues sizes, CheckInputs(module, entry, inputs));
  Machine machine = MakeMachine(module, sizes);
  Holdings arguments(machine.places.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorRef whole = std::make_shared<Tensor>(std::move(inputs[i]));
    const Port port = WithSizes(entry.inputs[i], sizes);
    for (size_t rank = 0; rank < arguments.size(); ++rank) {
      const Device& device = machine.places[rank].device;
      arguments[rank].push_back(
          module.partitioned ? std::make_shared<Tensor>(CutShard(*whole, port, module.mesh, device))
                             : whole);
    }
  }
  ABSL_ASSIGN_OR_RETURN(Holdings results, RunFunction(machine, entry, std::move(arguments)));
  if (!module.partitioned) results.resize(1);
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < entry.outputs.size(); ++i) {
    std::vector<Tensor> shards;
    for (TensorRefs& held : results) {
      const TensorRef shard = std::move(held[i]);
      shards.push_back(shard.use_count() == 1 ? std::move(*shard) : Tensor(*shard));
    }
    if (module.partitioned) {
      ABSL_ASSIGN_OR_RETURN(
          shards[0], AssembleShards(shards, WithSizes(entry.outputs[i], sizes), module.mesh));
    }
    outputs.push_back(std::move(shards[0]));
  }
  return outputs;
}

}  // namespace
}  // namespace interpreter

absl::StatusOr<std::vector<Tensor>> Interpret(const Module& module, const Function& entry,
                                              std::vector<Tensor> inputs) {
  try {
    return interpreter::RunEntry(module, entry, std::move(inputs));
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        fmt::format("there is not enough memory to interpret '{}'", entry.name));
  }
}

}  // namespace tdsl::ir
