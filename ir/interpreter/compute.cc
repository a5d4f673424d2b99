// A compute runs in strips: up to kStripLength neighbours along one axis, a node at a time. That
// spreads the cost of choosing what to do over many elements.

#include "ir/interpreter/compute.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <optional>

#include "absl/algorithm/container.h"
#include "absl/numeric/int128.h"
#include "absl/status/status_macros.h"
#include "fmt/format.h"
#include "fmt/ranges.h"
#include "ir/interpreter/accumulator.h"
#include "ir/scalar_eval.h"

namespace tdsl::ir::interpreter {
namespace {

constexpr int64_t kStripLength = 256;

// How much `index` grows with each step along `axis`, if that is always the same.
std::optional<int64_t> StepAlong(const Index& index, int axis, const Device& device) {
  const std::optional<Index> step = StrideAlong(index, axis);
  return step ? std::optional(step->Evaluate(device)) : std::nullopt;
}

// The time that an element takes when strips lie along `axis`, in units of one adjacent load.
double StripCost(const Compute& compute, int axis, const Device& device) {
  constexpr double kOfStarting = 100, kOfJumping = 4, kOfIrregular = 30;
  const int64_t length = std::clamp<int64_t>(compute.space.extent(axis).bound(), 1, kStripLength);
  double cost = kOfStarting / static_cast<double>(length);
  if (axis < compute.space.parallel - 1) cost += kOfJumping;
  for (const Node& node : compute.body.nodes) {
    const Read* read = node.As<Read>();
    if (read == nullptr) continue;
    for (const Index& index : read->indices) {
      const std::optional<int64_t> step = StepAlong(index, axis, device);
      if (step != 0)
        cost += !step ? kOfIrregular : &index == &read->indices.back() ? 1 : kOfJumping;
    }
  }
  return cost;
}

// The cheapest axis on which no extent depends. One past the last stands for none.
int ChooseStripAxis(const Compute& compute, const Device& device) {
  const Space& space = compute.space;
  int best = space.size();
  double lowest = std::numeric_limits<double>::infinity();
  for (int axis = 0; axis < space.size(); ++axis) {
    const auto depends = [&](const Axis& other) { return other.dim.extent.UsesAxis(axis); };
    if (absl::c_any_of(space.axes, depends)) continue;
    const double cost = StripCost(compute, axis, device);
    if (cost <= lowest) best = axis, lowest = cost;
  }
  return best;
}

bool IsExactCast(const Node& node, const Body& body) {
  const Apply* cast = node.AsApply(ScalarOp::kCast);
  if (cast == nullptr) return false;
  const DType from = body.nodes[cast->args[0]].dtype;
  return IsFloat(from) && IsFloat(node.dtype) && SizeOf(from) < SizeOf(node.dtype);
}

// The multiplication that `compute` sums, if Accumulator::AddProducts can take its place.
const Apply* SummedProduct(const Compute& compute) {
  const Body& body = compute.body;
  const Node& last = body.nodes.back();
  const bool fits = compute.reducer == Reducer::kSum && &body.nodes[body.yields[0]] == &last &&
                    (last.dtype == DType::kF32 || last.dtype == DType::kF64);
  return fits ? last.AsApply(ScalarOp::kMultiply) : nullptr;
}

class ComputeRunner {
 public:
  ComputeRunner(const Compute& compute, std::span<const Tensor* const> operands,
                const Device& device)
      : compute_(compute),
        space_(compute.space),
        body_(compute.body),
        operands_(operands),
        device_(device),
        axis_(ChooseStripAxis(compute, device)),
        point_(space_.size() + 1),
        plans_(body_.nodes.size()) {
    for (const Tensor* operand : operands) strides_.push_back(Strides(operand->shape()));
    for (size_t id = 0; id < plans_.size(); ++id) PlanNode(body_.nodes[id], plans_[id]);
  }

  absl::StatusOr<std::vector<Tensor>> Run(std::span<const DType> types) {
    const std::vector<int64_t> shape = Extents(space_.ParallelShape(), device_);
    std::vector<int64_t> strides = Strides(shape);
    strides.resize(point_.size());
    const auto offset = [&] { return absl::c_inner_product(point_, strides, int64_t{0}); };

    std::vector<const Scalar*> yields;
    std::vector<DType> yield_types;
    for (NodeId id : body_.yields) {
      yields.push_back(plans_[id].values);
      yield_types.push_back(body_.nodes[id].dtype);
    }
    std::vector<Tensor> results;
    if (!compute_.reducer) {
      Tensor& result = results.emplace_back(types[0], shape);
      ABSL_RETURN_IF_ERROR(ForEachStrip(plans_.size(), [&](int64_t count) {
        result.Store(offset(), strides[axis_], std::span(yields[0], count));
      }));
      return results;
    }
    Accumulator totals(*compute_.reducer, yield_types, shape);
    const Apply* product = SummedProduct(compute_);
    ABSL_RETURN_IF_ERROR(
        ForEachStrip(plans_.size() - (product != nullptr ? 1 : 0), [&](int64_t count) {
          if (product == nullptr) return totals.Add(offset(), strides[axis_], yields, count);
          totals.AddProducts(offset(), strides[axis_], plans_[product->args[0]].values,
                             plans_[product->args[1]].values, count);
        }));
    for (int i = 0; i < std::ssize(types); ++i) results.push_back(totals.Finish(i, types[i]));
    return results;
  }

 private:
  struct Plan {
    const Scalar* values = nullptr;  // The node's strip: `storage`, or that of an equal node.
    std::vector<Scalar> storage;
    bool is_evaluated = true;
    bool varies = false;         // Whether its value may change along a strip.
    bool is_affine = true;       // Whether each of its indices moves in equal steps.
    std::vector<int64_t> steps;  // Those steps.
  };

  void PlanNode(const Node& node, Plan& plan) const {
    std::span<const Index> indices;
    if (const Read* read = node.As<Read>()) indices = read->indices;
    if (const Index* index = node.As<Index>()) indices = {index, 1};
    for (const Index& index : indices) {
      const std::optional<int64_t> step = StepAlong(index, axis_, device_);
      plan.varies |= step != 0;
      plan.is_affine &= step.has_value();
      plan.steps.push_back(step.value_or(0));
    }
    if (const Apply* apply = node.As<Apply>()) {
      plan.varies = absl::c_any_of(apply->args, [&](NodeId arg) { return plans_[arg].varies; });
      if (IsExactCast(node, body_)) {
        plan.values = plans_[apply->args[0]].values;
        plan.is_evaluated = false;
        return;
      }
    }
    const Scalar* constant = node.As<Scalar>();
    plan.is_evaluated = constant == nullptr;
    plan.storage.assign(kStripLength, constant != nullptr ? *constant : Scalar());
    plan.values = plan.storage.data();
  }

  int64_t Extent(int axis) const {
    return axis < space_.size() ? space_.extent(axis).Evaluate(device_, point_) : 1;
  }

  // Evaluates the first `nodes` nodes on each strip, which starts at `point_`, and visits it.
  absl::Status ForEachStrip(size_t nodes, absl::FunctionRef<void(int64_t count)> visit) {
    std::vector<int> outer;
    for (int axis = 0; axis < space_.size(); ++axis) {
      const bool is_ragged = space_.extent(axis).Uses(Var::Kind::kAxis);
      if (!is_ragged && Extent(axis) <= 0) return absl::OkStatus();
      if (axis != axis_) outer.push_back(axis);
    }
    do {
      const bool exists = absl::c_all_of(outer, [&](int axis) { return Extent(axis) > 0; });
      const int64_t length = exists ? Extent(axis_) : 0;
      for (point_[axis_] = 0; point_[axis_] < length; point_[axis_] += kStripLength) {
        const int64_t count = std::min(kStripLength, length - point_[axis_]);
        for (size_t id = 0; id < nodes; ++id) {
          if (!plans_[id].is_evaluated) continue;
          ABSL_RETURN_IF_ERROR(EvaluateNode(body_.nodes[id], plans_[id], count));
        }
        visit(count);
      }
    } while (Advance(outer));
    return absl::OkStatus();
  }

  // Counts through `axes` like an odometer. False after the last point.
  bool Advance(std::span<const int> axes) {
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      if (++point_[*axis] < Extent(*axis)) return true;
      point_[*axis] = 0;
    }
    return false;
  }

  absl::Status EvaluateNode(const Node& node, Plan& plan, int64_t count) {
    const std::span<Scalar> strip = std::span(plan.storage).first(count);
    const int64_t distinct = plan.varies ? count : 1;
    const int64_t run = plan.is_affine ? distinct : 1;
    const int64_t start = point_[axis_];
    for (int64_t done = 0; done < distinct; done += run) {
      point_[axis_] = start + done;
      if (!EvaluateRun(node, plan, strip.subspan(done, run))) return OutOfBounds(*node.As<Read>());
    }
    point_[axis_] = start;
    std::fill(strip.begin() + distinct, strip.end(), Scalar(strip[0]));
    return absl::OkStatus();
  }

  // False if a read is out of bounds, and then `point_` is moved to an element that is.
  bool EvaluateRun(const Node& node, const Plan& plan, std::span<Scalar> out) {
    if (const Read* read = node.As<Read>()) return Load(*read, plan.steps, out);
    if (const Index* index = node.As<Index>()) {
      const uint64_t first = index->Evaluate(device_, point_);
      for (uint64_t i = 0; i < out.size(); ++i) {
        out[i] = Scalar::Integer(static_cast<int64_t>(first + i * plan.steps[0]));
      }
      Narrow(node.dtype, out);
      return true;
    }
    const Apply& apply = *node.As<Apply>();
    std::array<const Scalar*, 3> args = {};
    for (size_t i = 0; i < apply.args.size(); ++i) args[i] = plans_[apply.args[i]].values;
    EvaluateEach(apply.op, node.dtype, body_.nodes[apply.args.back()].dtype, args, out);
    return true;
  }

  bool Load(const Read& read, std::span<const int64_t> steps, std::span<Scalar> out) {
    const Tensor& tensor = *operands_[read.operand];
    const int64_t rest = std::ssize(out) - 1;
    int64_t offset = 0;
    int64_t stride = 0;
    for (size_t d = 0; d < steps.size(); ++d) {
      const int64_t first = read.indices[d].Evaluate(device_, point_);
      if (first < 0 || first >= tensor.shape()[d]) return false;
      const absl::int128 last = first + absl::int128(steps[d]) * rest;
      if (last < 0 || last >= tensor.shape()[d]) {
        point_[axis_] += rest;
        return false;
      }
      offset += first * strides_[read.operand][d];
      if (rest > 0) stride += steps[d] * strides_[read.operand][d];
    }
    tensor.Load(offset, stride, out);
    return true;
  }

  absl::Status OutOfBounds(const Read& read) const {
    std::vector<int64_t> element;
    element.reserve(read.indices.size());
    for (const Index& index : read.indices) element.push_back(index.Evaluate(device_, point_));
    return absl::OutOfRangeError(fmt::format("element {} is outside a tensor of shape {}", element,
                                             operands_[read.operand]->shape()));
  }

  const Compute& compute_;
  const Space& space_;
  const Body& body_;
  std::span<const Tensor* const> operands_;
  std::vector<std::vector<int64_t>> strides_;
  const Device& device_;
  int axis_;                    // The one that strips lie along.
  std::vector<int64_t> point_;  // It has a spare last entry, for a space with no axes.
  std::vector<Plan> plans_;
};

}  // namespace

absl::StatusOr<std::vector<Tensor>> RunCompute(const Compute& compute,
                                               std::span<const Tensor* const> operands,
                                               std::span<const DType> results,
                                               const Device& device) {
  for (int64_t extent : Extents(compute.space.ParallelShape(), device)) {
    if (extent < 0) return absl::OutOfRangeError(fmt::format("an axis has extent {}", extent));
  }
  return ComputeRunner(compute, operands, device).Run(results);
}

}  // namespace tdsl::ir::interpreter
