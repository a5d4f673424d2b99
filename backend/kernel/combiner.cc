#include "backend/kernel/combiner.h"

#include <utility>
#include <vector>

#include "backend/cuda/names.h"
#include "backend/cuda/printer.h"
#include "backend/kernel/spelling.h"
#include "fmt/format.h"

namespace tdsl::backend {
namespace {

using cuda::Expr;

// A value longer than this gets a line of its own.
constexpr int kLongValue = 48;

Expr AsTotal(std::vector<Expr> members) {
  return members.size() == 1 ? members[0] : cuda::Braces(std::move(members));
}

cuda::Block Statements(const ir::Body& body) {
  const int members = static_cast<int>(body.yields.size());
  std::vector<int> uses(body.nodes.size());
  for (const ir::Node& node : body.nodes) node.ForEachInput([&](ir::NodeId id) { ++uses[id]; });
  for (ir::NodeId yield : body.yields) ++uses[yield];

  cuda::Names names;
  cuda::Block block;
  std::vector<Expr> values;
  for (const ir::Node& node : body.nodes) {
    const auto declare = [&](const std::string& wish, Expr value) {
      const std::string name = names.Claim(wish);
      block.push_back(cuda::Declare(fmt::format("const {}", cuda::TypeName(node.dtype)), name,
                                    std::move(value)));
      return cuda::Name(name);
    };
    if (const auto* constant = node.As<ir::Scalar>()) {
      values.push_back(SpellConstant(*constant, node.dtype));
    } else if (const auto* read = node.As<ir::Read>()) {
      const Expr side = cuda::Name(read->operand < members ? "a" : "b");
      const int member = read->operand % members;
      values.push_back(members == 1
                           ? side
                           : declare(fmt::format("{}{}", side.text(), member),
                                     cuda::Call("tdsl::get", {cuda::Int(member)}, {side})));
    } else {
      const auto& [op, args] = *node.As<ir::Apply>();
      std::vector<Expr> arguments;
      for (ir::NodeId arg : args) arguments.push_back(values[arg]);
      const Expr value = SpellApply(op, node.dtype, body.nodes[args.back()].dtype,
                                    /*on_lanes=*/false, std::move(arguments));
      const bool is_named = uses[values.size()] > 1 || cuda::Print(value).size() > kLongValue;
      values.push_back(is_named ? declare(NounFor(op), value) : value);
    }
  }
  std::vector<Expr> yields;
  yields.reserve(members);
  for (ir::NodeId yield : body.yields) yields.push_back(values[yield]);
  block.push_back(cuda::Return(AsTotal(std::move(yields))));
  return block;
}

}  // namespace

Expr TotalOf(const ir::Combiner& combiner) {
  std::vector<Expr> types;
  types.reserve(combiner.body.yields.size());
  for (ir::NodeId yield : combiner.body.yields) {
    types.push_back(cuda::Name(cuda::TypeName(combiner.body.nodes[yield].dtype)));
  }
  return types.size() == 1 ? types[0] : cuda::Template("tdsl::Tuple", std::move(types));
}

cuda::Statement DefineCombiner(const ir::Combiner& combiner, const std::string& name) {
  std::vector<Expr> identity;
  identity.reserve(combiner.identity.size());
  for (const ir::Scalar& value : combiner.identity) {
    const ir::NodeId yield = combiner.body.yields[identity.size()];
    identity.push_back(SpellConstant(value, combiner.body.nodes[yield].dtype));
  }
  cuda::Block members = {cuda::Declare("using", "Total", TotalOf(combiner))};
  if (!identity.empty()) {
    members.push_back(cuda::Define("__device__ static Total start()",
                                   {cuda::Return(AsTotal(std::move(identity)))}));
  }
  members.push_back(cuda::Define("__device__ Total operator()(Total a, Total b) const",
                                 Statements(combiner.body)));
  return cuda::Define("struct " + name, std::move(members), ";");
}

}  // namespace tdsl::backend
