#include "ir/interpreter/op_facts.h"

#include <span>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "ir/regions.h"
#include "ir/symbols.h"

namespace tdsl::ir::interpreter {
namespace {

using Values = absl::flat_hash_set<ValueId>;

bool UsesDevice(const Function& function, const Op& op) {
  bool uses =
      op.As<Manual>() != nullptr || op.As<Collective>() != nullptr || op.As<Exchange>() != nullptr;
  const auto search = [&](const Index& index) { uses |= index.Uses(Var::Kind::kDevice); };
  ForEachIndex(op, search);
  for (ValueId id : op.results) {
    for (const Dim& dim : function.type(id).shape) search(dim.extent);
  }
  return uses;
}

// `live` has the values from outside that are needed after the block.
void Study(const Function& function, const Block& block, Values live, ModuleFacts& facts) {
  std::vector<ValueId>& dying_results = facts.dying[&block];
  for (ValueId id : block.results) {
    if (live.insert(id).second) dying_results.push_back(id);
  }
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    for (const Block& region : op->regions) {
      Values kept;
      for (ValueId id : std::span(op->operands).subspan(IsControl(*op) ? OwnOperands(*op) : 0)) {
        if (op->As<Loop>() != nullptr || live.contains(id)) kept.insert(id);
      }
      Study(function, region, std::move(kept), facts);
    }
    OpFacts& own = facts.ops[&*op];
    for (const std::vector<ValueId>* values : {&op->results, &op->operands}) {
      for (ValueId id : *values) {
        if (live.insert(id).second) own.dying.push_back(id);
      }
    }
    own.uses_device = op->regions.empty() && UsesDevice(function, *op);
    facts.devices_differ |= own.uses_device;
  }
}

}  // namespace

ModuleFacts::ModuleFacts(const Module& module) : devices_differ(module.partitioned) {
  for (const Function& function : module.functions) Study(function, function.body, {}, *this);
}

}  // namespace tdsl::ir::interpreter
