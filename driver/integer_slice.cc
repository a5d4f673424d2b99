#include "driver/integer_slice.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "ir/interpreter/interpreter.h"
#include "ir/regions.h"
#include "transforms/passes.h"

namespace tdsl::driver {
namespace {

using ValueSet = absl::flat_hash_set<ir::ValueId>;

bool IsSimple(const ir::Op& op) {
  return op.As<ir::Compute>() || op.As<ir::Reshape>() || op.As<ir::Reshard>() ||
         op.As<ir::Define>();
}

// A check's second number, where that does not depend on data.
int64_t NamedSize(const ir::Compute& check, const ir::SymbolValues& sizes) {
  const ir::Node& node = check.body.nodes[check.body.yields[2]];
  if (const auto* index = node.As<ir::Index>()) return ir::Specialize(*index, sizes).bound();
  const auto* constant = node.As<ir::Scalar>();
  return constant ? constant->as_signed() : std::numeric_limits<int64_t>::max();
}

}  // namespace

IntegerSlice::IntegerSlice(const ir::Module& module, const ir::Function& entry,
                           const ir::SymbolValues& sizes, const SomeInputs& inputs)
    : sizes_(sizes) {
  ir::Function slice = {.name = entry.name, .exported = true, .values = entry.values};
  ValueSet known;
  for (int i = 0; i < inputs.size(); ++i) {
    if (!inputs[i] || !IsInteger(inputs[i]->dtype())) continue;
    inputs_.push_back(i);
    slice.inputs.push_back(entry.inputs[i]);
    slice.parameters.push_back(entry.parameters[i]);
    known.insert(entry.parameters[i]);
  }
  for (const ir::Op& op : entry.body.ops) {
    bool follows = IsSimple(op) &&
                   std::ranges::all_of(op.operands, [&](auto id) { return known.contains(id); });
    if (!follows) continue;
    ir::ForEachSymbol(entry, op, [&](const ir::Var& var) {
      follows &= sizes.contains(var.id) || std::ranges::count(symbols_, var.id) > 0;
    });
    if (!follows) continue;
    slice.body.ops.push_back(op);
    known.insert(op.results.begin(), op.results.end());
    if (const auto* define = op.As<ir::Define>()) {
      symbols_.push_back(define->symbol.id);
      slice.body.results.push_back(op.operands[0]);
      slice.outputs.push_back({.type = entry.type(op.operands[0])});
    }
  }
  module_ = ir::Specialize(
      {.mesh = module.mesh, .functions = {std::move(slice)}, .symbols = module.symbols}, sizes);
  transforms::EliminateDeadCode(module_);
}

absl::StatusOr<ir::SymbolValues> IntegerSlice::Run(const SomeInputs& inputs) const {
  std::vector<ir::Tensor> arguments;
  arguments.reserve(inputs_.size());
  for (int input : inputs_) arguments.push_back(inputs[input].value());
  ABSL_ASSIGN_OR_RETURN(const std::vector<ir::Tensor> results,
                        ir::Interpret(module_, module_.functions[0], std::move(arguments)));
  ir::SymbolValues values = sizes_;
  for (size_t i = 0; i < results.size(); ++i) values[symbols_[i]] = results[i].Get(0).as_signed();
  return values;
}

std::vector<std::optional<int64_t>> CheckedSizes(const ir::Function& entry,
                                                 const ir::SymbolValues& sizes) {
  std::vector<const ir::Op*> ops;
  ir::ForEachOp(entry.body, [&](const ir::Op& op) { ops.push_back(&op); });
  ir::ValueMap<std::optional<int64_t>> least(entry);
  const auto limit = [&](ir::ValueId value, std::optional<int64_t> size) {
    if (!size || !IsInteger(entry.type(value).dtype)) return;
    least[value] = std::min(*size, least[value].value_or(*size));
  };
  // Backwards, from each check to what its integers are made from.
  for (auto at = ops.rbegin(); at != ops.rend(); ++at) {
    const ir::Op& op = **at;
    if (op.As<ir::Loop>()) {
      const std::vector<ir::ValueId>& carried = op.regions[0].arguments;
      for (size_t i = 0; i < carried.size(); ++i) limit(op.operands[i], least[carried[i]]);
    }
    if (!IsSimple(op)) continue;
    const ir::Compute* check = ir::AsCompute(op, ir::Compute::Role::kCheck);
    for (ir::ValueId operand : op.operands) {
      if (check) limit(operand, NamedSize(*check, sizes));
      for (ir::ValueId result : op.results) limit(operand, least[result]);
    }
  }
  std::vector<std::optional<int64_t>> found;
  found.reserve(entry.parameters.size());
  for (ir::ValueId parameter : entry.parameters) found.push_back(least[parameter]);
  return found;
}

}  // namespace tdsl::driver
