#include "ir/symbols.h"

#include "absl/algorithm/container.h"
#include "ir/regions.h"

namespace tdsl::ir {
namespace {

void ChangeExtents(Space& space, absl::FunctionRef<void(Index&)> change) {
  for (Axis& axis : space.axes) change(axis.dim.extent);
}

}  // namespace

void ChangeIndices(Op& op, absl::FunctionRef<void(Index&)> change) {
  if (auto* compute = op.As<Compute>()) {
    ChangeExtents(compute->space, change);
    for (Node& node : compute->body.nodes) node.ChangeIndices(change);
  } else if (auto* fusion = op.As<Fusion>()) {
    ChangeExtents(fusion->space, change);
    for (std::vector<Index>& position : fusion->positions) absl::c_for_each(position, change);
    for (Op& member : op.regions[0].ops) ChangeIndices(member, change);
  } else if (auto* exchange = op.As<Exchange>()) {
    for (Box* box : {&exchange->have, &exchange->need}) {
      for (Interval& interval : *box) {
        change(interval.begin);
        change(interval.count);
      }
    }
  } else if (auto* pick = op.As<Pick>()) {
    change(pick->position);
  } else if (auto* loop = op.As<Loop>()) {
    change(loop->trips);
  }
}

void ForEachIndex(const Op& op, absl::FunctionRef<void(const Index&)> visit) {
  ChangeIndices(const_cast<Op&>(op), visit);  // `visit` changes nothing.
}

void ForEachSymbol(const Function& function, const Op& op,
                   absl::FunctionRef<void(const Var&)> visit) {
  const auto search = [&](const Index& index) {
    index.ForEachVar([&](const Var& var) {
      if (var.kind == Var::Kind::kSymbol) visit(var);
    });
  };
  ForEachIndex(op, search);
  for (const std::vector<ValueId>* values : {&op.operands, &op.results}) {
    for (ValueId value : *values) {
      for (const Dim& dim : function.type(value).shape) search(dim.extent);
    }
  }
}

Index Specialize(const Index& index, const SymbolValues& values) {
  if (!index.Uses(Var::Kind::kSymbol)) return index;
  return index.Substitute([&](const Var& var) {
    const auto found = var.kind == Var::Kind::kSymbol ? values.find(var.id) : values.end();
    return found != values.end() ? Index(found->second) : Index(var);
  });
}

TensorType Specialize(TensorType type, const SymbolValues& values) {
  for (Dim& dim : type.shape) dim.extent = Specialize(dim.extent, values);
  return type;
}

Module Specialize(Module module, const SymbolValues& values) {
  for (Function& function : module.functions) {
    for (Value& value : function.values) value.type = Specialize(value.type, values);
    for (std::vector<Port>* ports : {&function.inputs, &function.outputs}) {
      for (Port& port : *ports) port.type = Specialize(port.type, values);
    }
    std::erase_if(function.sizes, [&](int size) { return values.contains(size); });
    ForEachOp(function.body, [&](Op& op) {
      ChangeIndices(op, [&](Index& index) { index = Specialize(index, values); });
    });
  }
  return module;
}

Index AtLargest(const Index& index) {
  if (!index.Uses(Var::Kind::kSymbol)) return index;
  return index.Substitute([](const Var& var) {
    return var.kind == Var::Kind::kSymbol ? Index(var.bound - 1) : Index(var);
  });
}

}  // namespace tdsl::ir
