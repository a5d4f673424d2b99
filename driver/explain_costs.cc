#include "driver/explain_costs.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "backend/describe.h"
#include "driver/explain_exchange.h"
#include "driver/explain_footprint.h"

namespace tdsl::driver {
namespace {

constexpr int64_t Cost::* kFigures[] = {&Cost::launches, &Cost::collectives, &Cost::bytes_sent,
                                        &Cost::dram_bytes, &Cost::dram_floor_bytes};

void KeepLargest(Cost& largest, const Cost& cost) {
  for (auto figure : kFigures) largest.*figure = std::max(largest.*figure, cost.*figure);
}

void CollectAxes(const ir::Box& box, ir::MeshAxes& axes) {
  for (const ir::Interval& interval : box) {
    ir::CollectMeshAxes(interval.begin, axes);
    ir::CollectMeshAxes(interval.count, axes);
  }
}

// What is known of a step before a device is chosen.
struct Prepared {
  std::vector<Access> accesses;
  std::map<ir::Device, ExchangeGroup> groups;  // Of an exchange, by their first devices.
};

class Counter {
 public:
  Counter(const ir::Mesh& mesh, const ir::Function& function, const backend::MemoryPlan& plan)
      : mesh_(mesh), function_(function), plan_(plan) {}

  Costs Count() && {
    for (ir::ValueId parameter : function_.parameters) NoteAxes(parameter);
    for (const ir::Op& op : function_.body.ops) {
      if (!op.As<ir::Reshape>()) Prepare(op);
    }
    // Devices that differ only along the other axes do the same.
    mesh_.ForEachInGroup(varying_, ir::Device(mesh_.axes.size()), [&](const ir::Device& device) {
      KeepLargest(costs_.total, CountOn(device));
    });
    return std::move(costs_);
  }

 private:
  void NoteAxes(ir::ValueId value) {
    for (const ir::Dim& dim : function_.type(value).shape)
      ir::CollectMeshAxes(dim.extent, varying_);
  }

  void Prepare(const ir::Op& op) {
    Step& step = costs_.steps.emplace_back(&op);
    Prepared& prepared = prepared_.emplace_back();
    for (ir::ValueId result : op.results) NoteAxes(result);
    if (const auto* exchange = op.As<ir::Exchange>()) {
      ir::CollectMeshAxes(mesh_.Position(exchange->group), varying_);
      CollectAxes(exchange->have, varying_);
      CollectAxes(exchange->need, varying_);
    } else if (const auto* fusion = op.As<ir::Fusion>()) {
      if (fusion->skeleton != ir::Fusion::Skeleton::kMatmul) {
        step.kernel = backend::BuildKernel({mesh_, {}, function_, plan_}, op);
        ir::CollectMeshAxes(step.kernel->blocks, varying_);
      }
      prepared.accesses = AccessesOf(function_, op);
      for (const Access& access : prepared.accesses) {
        CollectAxes(access.box, varying_);
        ir::CollectMeshAxes(access.limit, varying_);
      }
    }
  }

  Cost CountOn(const ir::Device& device) {
    inputs_.assign(function_.parameters.size(), {});
    Cost total;
    for (size_t at = 0; at < prepared_.size(); ++at) {
      Step& step = costs_.steps[at];
      const Cost cost = step.op->As<ir::Fusion>()     ? OfFusion(step, prepared_[at], device)
                        : step.op->As<ir::Exchange>() ? OfExchange(*step.op, prepared_[at], device)
                                                      : OfCollective(*step.op, device);
      KeepLargest(step.cost, cost);
      for (auto figure : kFigures) total.*figure += cost.*figure;
    }
    total.dram_floor_bytes = BytesOf(function_.body.results, device);
    for (const Footprint& input : inputs_) total.dram_floor_bytes += input.Bytes(function_, device);
    return total;
  }

  int64_t BytesOf(std::span<const ir::ValueId> values, const ir::Device& device) const {
    int64_t bytes = 0;
    for (ir::ValueId value : values) bytes += BytesOn(function_.type(value), device);
    return bytes;
  }

  // Null unless the value is an input, or a reshape of one.
  Footprint* InputBehind(ir::ValueId value) {
    const int buffer = plan_.places[value].buffer;
    return buffer < inputs_.size() ? &inputs_[buffer] : nullptr;
  }

  Cost OfFusion(const Step& step, const Prepared& prepared, const ir::Device& device) {
    const int64_t written = BytesOf(step.op->results, device);
    if ((step.kernel ? step.kernel->blocks.Evaluate(device) : written) == 0) return {};
    std::map<int, Footprint> buffers;
    for (const Access& access : prepared.accesses) {
      buffers[plan_.places[access.value].buffer].Add(access, device);
      if (Footprint* input = InputBehind(access.value)) input->Add(access, device);
    }
    Cost cost{.launches = 1, .dram_bytes = written};
    for (const auto& [buffer, reads] : buffers) cost.dram_bytes += reads.Bytes(function_, device);
    return cost;
  }

  Cost OfCollective(const ir::Op& op, const ir::Device& device) {
    const ir::TensorType& type = function_.type(op.operands[0]);
    const int64_t bytes = BytesOn(type, device);
    if (bytes == 0) return {};
    if (Footprint* input = InputBehind(op.operands[0])) {
      tdsl::Box whole;
      for (const ir::Dim& dim : type.shape) whole.push_back({0, dim.extent.Evaluate(device)});
      input->Add(op.operands[0], std::move(whole));
    }
    return {.collectives = 1,
            .bytes_sent = backend::RingBytes(mesh_, *op.As<ir::Collective>(), bytes)};
  }

  Cost OfExchange(const ir::Op& op, Prepared& prepared, const ir::Device& device) {
    const ir::Exchange& exchange = *op.As<ir::Exchange>();
    const ir::ValueId source = op.operands[0];
    const int element_bytes = ir::SizeOf(function_.type(source).dtype);
    ir::Device first = device;
    for (int axis : exchange.group) first[axis] = 0;
    ExchangeGroup& group =
        prepared.groups.try_emplace(first, mesh_, exchange, first, element_bytes).first->second;
    const ExchangeGroup::Work& work =
        group.WorkOf(static_cast<int>(mesh_.Position(exchange.group).Evaluate(device)));
    if (Footprint* input = InputBehind(source)) {
      for (const tdsl::Box& read : work.reads) input->Add(source, read);
    }
    return work.cost;
  }

  const ir::Mesh& mesh_;
  const ir::Function& function_;
  const backend::MemoryPlan& plan_;
  Costs costs_;
  std::vector<Prepared> prepared_;  // For each step.
  ir::MeshAxes varying_;
  std::vector<Footprint> inputs_;  // On the device being counted.
};

}  // namespace

Costs CountCosts(const ir::Mesh& mesh, const ir::Function& fused, const backend::MemoryPlan& plan) {
  return Counter(mesh, fused, plan).Count();
}

}  // namespace tdsl::driver
