// A compute runs in strips: up to kStripLength neighbours along one axis, a node at a time. That
// spreads the cost of choosing what to do over many elements.

#include "ir/interpreter/compute.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>

#include "absl/algorithm/container.h"
#include "absl/numeric/int128.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_replace.h"
#include "fmt/format.h"
#include "fmt/ranges.h"
#include "ir/interpreter/accumulator.h"
#include "ir/scalar_eval.h"

namespace tdsl::ir::interpreter {
namespace {

constexpr int64_t kStripLength = 256;

// How much `index` grows with each step along `axis`, if that is always the same.
std::optional<int64_t> StepAlong(const Index& index, int axis, const Place& place) {
  const std::optional<Index> step = StrideAlong(index, axis);
  if (!step || step->Uses(Var::Kind::kNode)) return std::nullopt;
  return place.Evaluate(*step);
}

int64_t LongestStrip(const Space& space, int axis) {
  return axis < space.size() ? std::clamp<int64_t>(space.extent(axis).bound(), 1, kStripLength) : 1;
}

// The time that an element takes when strips lie along `axis`, in units of one adjacent load.
double StripCost(const Compute& compute, int axis, const Place& place) {
  constexpr double kOfStarting = 100, kOfJumping = 4, kOfIrregular = 30;
  const int64_t length = LongestStrip(compute.space, axis);
  double cost = kOfStarting / static_cast<double>(length);
  if (axis < compute.space.parallel - 1) cost += kOfJumping;
  for (const Node& node : compute.body.nodes) {
    const Read* read = node.As<Read>();
    if (read == nullptr) continue;
    for (const Index& index : read->indices) {
      const std::optional<int64_t> step = StepAlong(index, axis, place);
      if (index.Uses(Var::Kind::kNode) && &index == &read->indices.back()) cost += kOfJumping;
      if (step != 0)
        cost += !step ? kOfIrregular : &index == &read->indices.back() ? 1 : kOfJumping;
    }
  }
  return cost;
}

// The cheapest axis on which no extent depends. One past the last stands for none.
int ChooseStripAxis(const Compute& compute, const Place& place) {
  const Space& space = compute.space;
  if (compute.role == Compute::Role::kCheck) return std::max(space.size() - 1, 0);  // In order.
  int best = space.size();
  double lowest = std::numeric_limits<double>::infinity();
  for (int axis = 0; axis < space.size(); ++axis) {
    const auto depends = [&](const Axis& other) { return other.dim.extent.UsesAxis(axis); };
    if (absl::c_any_of(space.axes, depends)) continue;
    const double cost = StripCost(compute, axis, place);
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
  ComputeRunner(const Compute& compute, std::span<const Tensor* const> operands, const Place& place)
      : compute_(compute),
        space_(compute.space),
        body_(compute.body),
        operands_(operands),
        place_(place),
        axis_(ChooseStripAxis(compute, place)),
        point_(space_.size() + 1),
        plans_(body_.nodes.size()) {
    for (const Tensor* operand : operands) strides_.push_back(Strides(operand->shape()));
    for (size_t id = 0; id < plans_.size(); ++id) PlanNode(body_.nodes[id], plans_[id]);
  }

  absl::StatusOr<std::vector<Tensor>> Define(std::span<const DType> types) {
    const std::vector<int64_t> shape = place_.Extents(space_.ParallelShape());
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
    Accumulator totals(*compute_.reducer, yield_types, shape, &compute_.combiner);
    const Apply* product = SummedProduct(compute_);
    ABSL_RETURN_IF_ERROR(
        ForEachStrip(plans_.size() - (product != nullptr ? 1 : 0), [&](int64_t count) {
          if (product == nullptr) return totals.Add(offset(), strides[axis_], yields, count);
          totals.AddProducts(offset(), strides[axis_], plans_[product->args[0]].values,
                             plans_[product->args[1]].values, count);
        }));
    for (int i = 0; i < std::ssize(types); ++i) results.push_back(totals.Total(i, types[i]));
    return results;
  }

  absl::StatusOr<Writes> Update() {
    const Read& target = compute_.target();
    const std::vector<int64_t>& strides = strides_[target.operand];
    const Scalar* values = plans_[body_.yields[0]].values;
    Writes writes;
    // The target is a read, so it has been held to the bounds.
    ABSL_RETURN_IF_ERROR(ForEachStrip(plans_.size(), [&](int64_t count) {
      for (lane_ = 0; lane_ < count; ++lane_) {
        const auto allows = [&](const Index& guard) { return Evaluate(guard) >= 0; };
        if (!absl::c_all_of(target.guards, allows)) continue;
        int64_t& offset = writes.offsets.emplace_back();
        for (size_t d = 0; d < strides.size(); ++d) {
          offset += Evaluate(target.indices[d]) * strides[d];
        }
        writes.values.push_back(values[lane_]);
      }
    }));
    return writes;
  }

  absl::StatusOr<Tensor> Check() {
    const auto yield = [&](int i, int64_t lane) {
      return plans_[body_.yields[i]].values[lane].as_signed();
    };
    absl::Status failure;
    ABSL_RETURN_IF_ERROR(ForEachStrip(plans_.size(), [&](int64_t count) {
      for (int64_t lane = 0; lane < count && failure.ok(); ++lane) {
        if (yield(0, lane) != 0) continue;
        failure = absl::AbortedError(absl::StrReplaceAll(
            compute_.message,
            {{"{0}", fmt::to_string(yield(1, lane))}, {"{1}", fmt::to_string(yield(2, lane))}}));
      }
    }));
    ABSL_RETURN_IF_ERROR(failure);
    Tensor holds(DType::kBool, place_.Extents(space_.ParallelShape()));
    std::ranges::fill(holds.bytes(), std::byte{1});
    return holds;
  }

 private:
  struct Plan {
    const Scalar* values = nullptr;  // The node's strip: `storage`, or that of an equal node.
    std::vector<Scalar> storage;
    bool is_evaluated = true;
    bool varies = false;         // Whether its value may change along a strip.
    bool is_affine = true;       // Whether each of its indices moves in equal steps.
    std::vector<int64_t> steps;  // Those steps, with a read's guards last.
  };

  void PlanNode(const Node& node, Plan& plan) const {
    node.ForEachIndex([&](const Index& index) {
      std::optional<int64_t> step = StepAlong(index, axis_, place_);
      index.ForEachVar([&](const Var& var) {
        if (var.kind == Var::Kind::kNode && plans_[var.id].varies) step.reset();
      });
      plan.varies |= step != 0;
      plan.is_affine &= step.has_value();
      plan.steps.push_back(step.value_or(0));
    });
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
    plan.storage.assign(LongestStrip(space_, axis_), constant != nullptr ? *constant : Scalar());
    plan.values = plan.storage.data();
  }

  int64_t ValueOf(const Var& var) const {
    if (var.kind == Var::Kind::kAxis) return point_[var.id] + (var.id == axis_ ? lane_ : 0);
    if (var.kind != Var::Kind::kNode) return place_.ValueOf(var);
    const int64_t value = plans_[var.id].values[lane_].as_signed();
    const bool is_huge = value < 0 && body_.nodes[var.id].dtype == DType::kU64;
    return is_huge ? var.bound - 1 : std::clamp(value, var.low, var.bound - 1);
  }

  // At element `lane_` of the strip.
  int64_t Evaluate(const Index& index) const {
    return index.Evaluate([&](const Var& var) { return ValueOf(var); });
  }

  // No extent depends on the axis that strips lie along.
  int64_t Extent(int axis) const {
    return axis < space_.size() ? Evaluate(space_.extent(axis)) : 1;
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
    for (int64_t done = 0; done < distinct; done += run) {
      lane_ = done;
      if (!EvaluateRun(node, plan, strip.subspan(done, run))) return OutOfBounds(*node.As<Read>());
    }
    std::fill(strip.begin() + distinct, strip.end(), Scalar(strip[0]));
    return absl::OkStatus();
  }

  // From `lane_` on, which it may move. False if a read is out of bounds, as it then is at `lane_`.
  bool EvaluateRun(const Node& node, const Plan& plan, std::span<Scalar> out) {
    if (const Read* read = node.As<Read>()) {
      const std::span<const int64_t> steps = plan.steps;
      out = ApplyGuards(read->guards, steps.last(read->guards.size()), out);
      return out.empty() || Load(*read, steps.first(read->indices.size()), out);
    }
    if (const Index* index = node.As<Index>()) {
      const uint64_t first = Evaluate(*index);
      const bool is_test = node.dtype == DType::kBool;
      for (uint64_t i = 0; i < out.size(); ++i) {
        const auto value = static_cast<int64_t>(first + i * plan.steps[0]);
        out[i] = Scalar::Integer(is_test ? static_cast<int64_t>(value >= 0) : value);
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

  // The part of a run where no guard is negative. It moves `lane_` there, and clears the rest.
  std::span<Scalar> ApplyGuards(std::span<const Index> guards, std::span<const int64_t> steps,
                                std::span<Scalar> run) {
    int64_t begin = 0;
    int64_t end = std::ssize(run);
    for (size_t i = 0; i < guards.size(); ++i) {
      const int64_t first = Evaluate(guards[i]);
      if (first < 0)
        begin = std::max(begin, steps[i] > 0 ? (steps[i] - 1 - first) / steps[i] : end);
      if (first >= 0 && steps[i] < 0) end = std::min(end, first / -steps[i] + 1);
    }
    if (begin == 0 && end == std::ssize(run)) return run;
    std::ranges::fill(run, Scalar());
    if (begin >= end) return {};
    lane_ += begin;
    return run.subspan(begin, end - begin);
  }

  bool Load(const Read& read, std::span<const int64_t> steps, std::span<Scalar> out) {
    const Tensor& tensor = *operands_[read.operand];
    const int64_t rest = std::ssize(out) - 1;
    int64_t offset = 0;
    int64_t stride = 0;
    for (size_t d = 0; d < steps.size(); ++d) {
      const int64_t first = Evaluate(read.indices[d]);
      if (first < 0 || first >= tensor.shape()[d]) return false;
      const absl::int128 last = first + absl::int128(steps[d]) * rest;
      if (last < 0 || last >= tensor.shape()[d]) {
        lane_ += rest;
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
    for (const Index& index : read.indices) element.push_back(Evaluate(index));
    return absl::OutOfRangeError(fmt::format("element {} is outside a tensor of shape {}", element,
                                             operands_[read.operand]->shape()));
  }

  const Compute& compute_;
  const Space& space_;
  const Body& body_;
  std::span<const Tensor* const> operands_;
  std::vector<std::vector<int64_t>> strides_;
  const Place& place_;
  int axis_;                    // The one that strips lie along.
  std::vector<int64_t> point_;  // It has a spare last entry, for a space with no axes.
  int64_t lane_ = 0;            // An element of the strip that starts at `point_`.
  std::vector<Plan> plans_;
};

absl::Status CheckExtents(const Space& space, const Place& place) {
  for (int64_t extent : place.Extents(space.ParallelShape())) {
    if (extent < 0) return absl::OutOfRangeError(fmt::format("an axis has extent {}", extent));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> RunCompute(const Compute& compute, Operands operands,
                                               std::span<const DType> results, const Place& place) {
  ABSL_RETURN_IF_ERROR(CheckExtents(compute.space, place));
  return ComputeRunner(compute, operands, place).Define(results);
}

void Writes::ApplyTo(Tensor& base) const {
  for (size_t i = 0; i < offsets.size(); ++i) base.Store(offsets[i], 0, {&values[i], 1});
}

absl::StatusOr<Writes> RunUpdate(const Compute& update, Operands operands, const Place& place) {
  return ComputeRunner(update, operands, place).Update();
}

absl::StatusOr<Tensor> RunCheck(const Compute& check, Operands operands, const Place& place) {
  ABSL_RETURN_IF_ERROR(CheckExtents(check.space, place));
  return ComputeRunner(check, operands, place).Check();
}

}  // namespace tdsl::ir::interpreter
