#include "backend/kernel/lanes.h"

#include <algorithm>
#include <limits>

namespace tdsl::backend {

using ir::Index;

Index Run::Length() const {
  Index length = 1;
  for (int axis = begin_; axis < end_; ++axis) length = length * space_->extent(axis);
  return length;
}

bool Run::IsUsedBy(const Index& index) const {
  for (int axis = begin_; axis < end_; ++axis) {
    if (index.UsesAxis(axis)) return true;
  }
  return false;
}

Index Run::AtCounter(const Index& index, const Index& counter) const {
  if (const std::optional<Linear> linear = AsLinear(index)) {
    return linear->stride * counter + linear->rest;
  }
  return index.Substitute([&](const ir::Var& var) {
    if (var.kind != ir::Var::Kind::kAxis || var.id < begin_ || var.id >= end_) return Index(var);
    const Index digit = FloorDiv(counter, Run(*space_, var.id + 1, end_).Length());
    return var.id == begin_ ? digit : Mod(digit, space_->extent(var.id));
  });
}

std::optional<Run::Linear> Run::AsLinear(const Index& index) const {
  if (size() == 0) return Linear{0, index};
  const std::optional<Index> stride = StrideAlong(index, last());
  if (!stride) return std::nullopt;
  Index counter;
  for (int axis = begin_; axis < end_; ++axis) {
    counter = counter * space_->extent(axis) + space_->var(axis);
  }
  const Index rest = index - *stride * counter;
  if (IsUsedBy(rest)) return std::nullopt;
  return Linear{*stride, rest};
}

Lanes Lanes::Widest(const Plan& plan, Run run, int max_width, bool may_straddle) {
  constexpr int kWordBytes = 16;
  const std::vector<Plan::Access> accesses = plan.Accesses();
  for (int width = max_width; width > 1 && run.size() > 0; width /= 2) {
    const Lanes lanes(plan.space, run, width);
    if (lanes.straddles() && !may_straddle) continue;
    int narrowest = std::numeric_limits<int>::max();
    int widest = 0;
    const auto gathers = [&](const Index& index) {
      return lanes.IsVaried(plan.AxesBehindData(index));
    };
    for (const auto& [tensor, address, guards, otherwise] : accesses) {
      const bool is_scattered =
          gathers(address) || std::ranges::any_of(guards, [&](const Index& guard) {
            return gathers(guard) || lanes.AreSplitBy(guard);
          });
      if (!is_scattered && !lanes.IsVaried(address)) continue;
      const int bytes = SizeOf(plan.tensors[tensor].dtype) * width;
      if (!is_scattered && lanes.IsOneWord(address)) narrowest = std::min(narrowest, bytes);
      widest = std::max(widest, bytes);
    }
    // A full word of the narrowest type is enough, and two of the widest still coalesce well.
    if (narrowest <= kWordBytes && widest <= 2 * kWordBytes) return lanes;
  }
  return {plan.space, run, 1};
}

bool Lanes::straddles() const {
  return width_ > 1 && space_->extent(run_.last()).KnownDivisor() % width_ != 0;
}

bool Lanes::IsVaried(const Index& index) const {
  return width_ > 1 && (straddles() ? run_.IsUsedBy(index) : index.UsesAxis(run_.last()));
}

bool Lanes::AreSplitBy(const Index& guard) const {
  return IsVaried(guard) && !IsOneWord(guard) && !IsOneWord(-guard - 1);
}

bool Lanes::IsOneWord(const Index& address) const {
  if (straddles()) {
    const std::optional<Run::Linear> linear = run_.AsLinear(address);
    return linear && linear->stride == 1 && linear->rest.KnownDivisor() % width_ == 0;
  }
  const int last = run_.last();
  const Index lane = Index::Axis(space_->size(), width_);
  std::vector<Index> point = space_->vars();
  point[last] = Index::Axis(last, space_->extent(last).bound() / width_) * width_ + lane;
  const Index first = address.SubstituteAxes(point) - lane;
  return !first.UsesAxis(space_->size()) && first.KnownDivisor() % width_ == 0;
}

}  // namespace tdsl::backend
