#include "ir/interpreter/interpreter.h"

#include <new>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/base/optimization.h"
#include "absl/status/status_macros.h"
#include "fmt/format.h"
#include "fmt/ranges.h"
#include "ir/interpreter/communicate.h"
#include "ir/interpreter/compute.h"

namespace tdsl::ir {
namespace interpreter {
namespace {

constexpr int kMaxCallDepth = 1000;

// A value: what each device holds, by rank. Whole tensors are held by one device.
using Shards = std::vector<Tensor>;
using Results = absl::StatusOr<std::vector<Shards>>;

// One call of a function.
class Frame {
 public:
  Frame(const Module& module, const Function& function, std::span<const Device> devices, int depth)
      : module_(module), function_(function), devices_(devices), depth_(depth), values_(function) {}

  Results Run(std::vector<Shards> arguments) {
    ABSL_RETURN_IF_ERROR(Bind(function_.parameters, std::move(arguments)));

    // A fusion means its ops, so it needs no case of its own.
    std::vector<const Op*> ops;
    for (const Op& op : function_.body.ops) {
      if (op.As<Fusion>() == nullptr) {
        ops.push_back(&op);
        continue;
      }
      for (const Op& inner : op.regions[0].ops) ops.push_back(&inner);
    }
    ValueMap<const Op*> last_user(function_, nullptr);
    for (const Op* op : ops) {
      for (ValueId id : op->operands) last_user[id] = op;
    }
    for (ValueId id : function_.body.results) last_user[id] = nullptr;

    for (const Op* op : ops) {
      if (const absl::Status status = RunOp(*op); !status.ok()) return Blame(*op, status);
      for (ValueId id : op->operands) {
        if (last_user[id] == op) values_[id].clear();
      }
    }
    return Copies(function_.body.results);
  }

 private:
  absl::Status RunOp(const Op& op) {
    ABSL_ASSIGN_OR_RETURN(std::vector<Shards> results,
                          std::visit([&](const auto& kind) { return Run(kind, op); }, op.kind));
    return Bind(op.results, std::move(results));
  }

  // An error in a callee already names its own op.
  absl::Status Blame(const Op& op, const absl::Status& status) const {
    if (op.As<Call>() != nullptr) return status;
    const Location& location = op.origin.location;
    const std::string& name = function_[op.results[0]].name;
    return {status.code(),
            fmt::format("{}in '{}'{}: {}",
                        location.file == nullptr ? ""
                                                 : fmt::format("{}:{}:{}: ", location.file->path,
                                                               location.line, location.column),
                        function_.name, name.empty() ? "" : ", computing '" + name + "'",
                        status.message())};
  }

  absl::Status Bind(std::span<const ValueId> ids, std::vector<Shards> values) {
    for (size_t i = 0; i < ids.size(); ++i) {
      for (size_t rank = 0; rank < devices_.size(); ++rank) {
        const std::vector<int64_t> shape = Extents(function_.type(ids[i]).shape, devices_[rank]);
        if (values[i][rank].shape() == shape) continue;
        return absl::InternalError(fmt::format("device {} has shape {} where the type says {}",
                                               devices_[rank], values[i][rank].shape(), shape));
      }
      values_[ids[i]] = std::move(values[i]);
    }
    return absl::OkStatus();
  }

  std::vector<Shards> Copies(std::span<const ValueId> ids) const {
    std::vector<Shards> copies;
    for (ValueId id : ids) copies.push_back(values_[id]);
    return copies;
  }

  Results Run(const Compute& compute, const Op& op) const {
    std::vector<DType> types;
    types.reserve(op.results.size());
    for (ValueId id : op.results) types.push_back(function_.type(id).dtype);
    std::vector<Shards> results(types.size());
    for (size_t rank = 0; rank < devices_.size(); ++rank) {
      std::vector<const Tensor*> operands;
      operands.reserve(op.operands.size());
      for (ValueId id : op.operands) operands.push_back(&values_[id][rank]);
      ABSL_ASSIGN_OR_RETURN(std::vector<Tensor> tensors,
                            RunCompute(compute, operands, types, devices_[rank]));
      for (size_t i = 0; i < types.size(); ++i) results[i].push_back(std::move(tensors[i]));
    }
    return results;
  }

  Results Run(const Reshape& /*unused*/, const Op& op) const {
    std::vector<Shards> results = Copies(op.operands);
    for (size_t rank = 0; rank < devices_.size(); ++rank) {
      Tensor& tensor = results[0][rank];
      std::vector<int64_t> shape = Extents(function_.type(op.results[0]).shape, devices_[rank]);
      if (absl::c_any_of(shape, [](int64_t extent) { return extent < 0; }) ||
          ElementCount(shape) != tensor.size()) {
        return absl::InternalError(
            fmt::format("device {} reshapes {} to {}", devices_[rank], tensor.shape(), shape));
      }
      tensor.Reshape(std::move(shape));
    }
    return results;
  }

  Results Run(const Call& call, const Op& op) const {
    if (depth_ >= kMaxCallDepth) {
      return absl::ResourceExhaustedError(
          fmt::format("calls are nested more than {} deep", kMaxCallDepth));
    }
    const Function& callee = *absl::c_find_if(
        module_.functions, [&](const Function& function) { return function.name == call.callee; });
    return Frame(module_, callee, devices_, depth_ + 1).Run(Copies(op.operands));
  }

  Results Run(const Reshard& /*unused*/, const Op& op) const { return Copies(op.operands); }

  Results Run(const Collective& collective, const Op& op) const {
    return RunInGroups(op, collective.group, [&](auto operands, auto /*devices*/) {
      return RunCollective(collective, operands);
    });
  }

  Results Run(const Exchange& exchange, const Op& op) const {
    return RunInGroups(op, exchange.group, [&](auto operands, auto devices) {
      return RunExchange(exchange, operands, devices);
    });
  }

  template <typename Kind>
  Results Run(const Kind& /*unused*/, const Op& /*op*/) const {
    ABSL_UNREACHABLE();
  }

  using GroupRunner = absl::FunctionRef<absl::StatusOr<std::vector<Tensor>>(
      std::span<const Tensor* const>, std::span<const Device>)>;

  Results RunInGroups(const Op& op, const MeshAxes& group, GroupRunner run) const {
    const Mesh& mesh = module_.mesh;
    const Index rank_of = mesh.Position(mesh.AllAxes());
    const Index position = mesh.Position(group);
    const Shards& operand = values_[op.operands[0]];
    std::vector<Shards> results(1, Shards(devices_.size(), Tensor(operand[0].dtype(), {})));
    for (const Device& leader : devices_) {
      if (position.Evaluate(leader) != 0) continue;
      std::vector<Device> members;
      std::vector<const Tensor*> operands;
      mesh.ForEachInGroup(group, leader, [&](const Device& member) {
        members.push_back(member);
        operands.push_back(&operand[rank_of.Evaluate(member)]);
      });
      ABSL_ASSIGN_OR_RETURN(std::vector<Tensor> tensors, run(operands, members));
      for (size_t i = 0; i < members.size(); ++i) {
        results[0][rank_of.Evaluate(members[i])] = std::move(tensors[i]);
      }
    }
    return results;
  }

  const Module& module_;
  const Function& function_;
  std::span<const Device> devices_;
  int depth_;
  ValueMap<Shards> values_;
};

absl::Status CheckInputs(const Function& entry, std::span<const Tensor> inputs) {
  if (inputs.size() != entry.inputs.size()) {
    return absl::InvalidArgumentError(fmt::format("the number of inputs of '{}' is {}, not {}",
                                                  entry.name, entry.inputs.size(), inputs.size()));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, type, sharding, updates] = entry.inputs[i];
    if (inputs[i].dtype() == type.dtype && inputs[i].shape() == Extents(type.shape)) continue;
    return absl::InvalidArgumentError(fmt::format("'{}' has type {}, not {}{}", name,
                                                  Describe(type), Name(inputs[i].dtype()),
                                                  inputs[i].shape()));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> RunEntry(const Module& module, const Function& entry,
                                             std::vector<Tensor> inputs) {
  std::vector<Device> devices;
  (module.partitioned ? module.mesh : Mesh()).ForEachDevice([&](const Device& device) {
    devices.push_back(device);
  });
  std::vector<Shards> arguments(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor whole = std::move(inputs[i]);
    if (!module.partitioned) {
      arguments[i].push_back(std::move(whole));
      continue;
    }
    for (const Device& device : devices) {
      arguments[i].push_back(CutShard(whole, entry.inputs[i], module.mesh, device));
    }
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<Shards> results,
                        Frame(module, entry, devices, 0).Run(std::move(arguments)));
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!module.partitioned) {
      outputs.push_back(std::move(results[i][0]));
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(Tensor whole, AssembleShards(results[i], entry.outputs[i], module.mesh));
    outputs.push_back(std::move(whole));
  }
  return outputs;
}

}  // namespace
}  // namespace interpreter

absl::StatusOr<std::vector<Tensor>> Interpret(const Module& module, const Function& entry,
                                              std::vector<Tensor> inputs) {
  ABSL_RETURN_IF_ERROR(interpreter::CheckInputs(entry, inputs));
  try {
    return interpreter::RunEntry(module, entry, std::move(inputs));
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        fmt::format("there is not enough memory to interpret '{}'", entry.name));
  }
}

}  // namespace tdsl::ir
