#include "frontend/lower/variation.h"

#include <bit>

#include "fmt/format.h"
#include "ir/symbols.h"

namespace tdsl::frontend {

Variation::Variation(Session& session, const ir::Function& function, std::span<const ir::Op> ops,
                     const ir::MeshAxes& axes)
    : session_(session), function_(function) {
  for (int axis : axes) tracked_ |= session.module.mesh.axes[axis].size > 1 ? 1U << axis : 0;
  for (const ir::Op& op : ops) Visit(op, 0);
}

ir::MeshAxes Variation::AxesOf(ir::ValueId value) const {
  ir::MeshAxes axes;
  for (Mask mask = Of(value); mask != 0; mask &= mask - 1) axes.push_back(std::countr_zero(mask));
  return axes;
}

Variation::Mask Variation::Of(const ir::MeshAxes& axes) const {
  Mask mask = 0;
  for (int axis : axes) mask |= 1U << axis;
  return mask & tracked_;
}

Variation::Mask Variation::Of(const ir::Index& index, bool symbols_only) const {
  Mask mask = 0;
  index.ForEachVar([&](const ir::Var& var) {
    if (var.kind == ir::Var::Kind::kDevice && !symbols_only) mask |= 1U << var.id;
    if (var.kind == ir::Var::Kind::kSymbol && symbols_.contains(var.id))
      mask |= symbols_.at(var.id);
  });
  return mask & tracked_;
}

Variation::Mask Variation::Of(const ir::Shape& shape, bool symbols_only) const {
  Mask mask = 0;
  for (const ir::Dim& dim : shape) mask |= Of(dim.extent, symbols_only);
  return mask;
}

Variation::Mask Variation::Of(ir::ValueId value) const {
  const auto found = values_.find(value);
  return found == values_.end() ? 0 : found->second;
}

bool Variation::Raise(ir::ValueId value, Mask mask) {
  const Mask before = Of(value);
  return (values_[value] = before | mask | Of(function_.type(value).shape)) != before;
}

Variation::Mask Variation::Communicate(const ir::Op& op, const ir::MeshAxes& group, Mask control) {
  const Mask along = Of(group);
  auto refuse = [&](Mask mask, std::string_view problem) {
    if ((mask & along) == 0) return;
    session_.Error(
        op.origin.location,
        fmt::format("the devices along '{}' must all take part in this, but {}",
                    session_.module.mesh.axes[std::countr_zero(mask & along)].name, problem));
  };
  refuse(control, "it is under a condition or in a loop that may differ between them");
  refuse(Of(function_.type(op.operands[0]).shape, /*symbols_only=*/true),
         "its size depends on data that may differ between them");
  return along;
}

void Variation::Visit(const ir::Op& op, Mask control) {
  if (op.As<ir::Loop>() != nullptr) return VisitLoop(op, control);
  if (op.As<ir::Branch>() != nullptr) {
    const Mask condition = Of(op.operands[0]);
    for (const ir::Block& region : op.regions) {
      for (const ir::Op& inner : region.ops) Visit(inner, control | condition);
      for (size_t i = 0; i < op.results.size(); ++i) {
        Raise(op.results[i], condition | Of(region.results[i]));
      }
    }
    return;
  }
  Mask mask = 0;
  for (ir::ValueId operand : op.operands) mask |= Of(operand);
  if (const auto* define = op.As<ir::Define>()) {
    symbols_[define->symbol.id] = mask;
  } else if (const auto* manual = op.As<ir::Manual>()) {
    for (const ir::MeshAxes& axes : manual->sharding.dims) mask |= manual->enters ? Of(axes) : 0;
  } else if (const auto* collective = op.As<ir::Collective>()) {
    const Mask along = Communicate(op, collective->group, control);
    const bool agree = collective->kind == ir::Collective::Kind::kAllReduce ||
                       collective->kind == ir::Collective::Kind::kAllGather;
    mask = agree ? mask & ~along : mask | along;
  } else if (const auto* exchange = op.As<ir::Exchange>()) {
    mask &= ~Communicate(op, exchange->group, control);
    for (const ir::Interval& need : exchange->need) mask |= Of(need.begin) | Of(need.count);
  } else {
    // It changes nothing.
    ir::ChangeIndices(const_cast<ir::Op&>(op), [&](ir::Index& index) { mask |= Of(index); });
  }
  for (ir::ValueId result : op.results) Raise(result, mask);
}

void Variation::VisitLoop(const ir::Op& op, Mask control) {
  const ir::Loop& loop = *op.As<ir::Loop>();
  const ir::Block& region = op.regions[0];
  Mask trips = 0;
  for (size_t i = 0; i < op.results.size(); ++i) Raise(region.arguments[i], Of(op.operands[i]));
  for (bool grew = true; grew;) {
    trips = loop.counter ? Of(loop.trips) : Of(region.arguments[0]);
    for (const ir::Op& inner : region.ops) Visit(inner, control | trips);
    grew = false;
    for (size_t i = 0; i < op.results.size(); ++i) {
      grew |= Raise(region.arguments[i], Of(region.results[i]));
    }
  }
  for (size_t i = 0; i < op.results.size(); ++i)
    Raise(op.results[i], trips | Of(region.arguments[i]));
}

}  // namespace tdsl::frontend
