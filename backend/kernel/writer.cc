#include "backend/kernel/writer.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "backend/cuda/printer.h"
#include "backend/kernel/spelling.h"
#include "fmt/format.h"

namespace tdsl::backend {
namespace {

using cuda::Expr;
using ir::NodeId;

// An operand longer than this gets a line of its own.
constexpr int kLongOperand = 72;

bool IsTrivial(const Plan::Step& step, const Expr& value) {
  return value.kind() == Expr::Kind::kToken || step.As<ir::Scalar>() != nullptr;
}

}  // namespace

Writer::Writer(const Plan& plan, Scope& scope)
    : plan_(plan),
      scope_(scope),
      names_(plan.steps.size()),
      declared_(plan.steps.size()),
      totals_(plan.reductions.size()) {}

Kernel Writer::Write() {
  Kernel kernel;
  const cuda::Block start = Start(kernel);
  for (const Plan::Step& step : plan_.steps) {
    bool varied = false;
    if (const auto* index = step.As<ir::Index>()) varied = IsVaried(*index);
    if (const auto* load = step.As<Plan::Access>()) varied = IsVaried(load->address);
    if (const auto* total = step.As<Plan::Total>()) varied = TotalHasLanes(total->reduction);
    if (const auto* apply = step.As<ir::Apply>()) {
      varied = absl::c_any_of(apply->args, [&](NodeId arg) { return has_lanes_[arg]; });
    }
    has_lanes_.push_back(varied);
  }

  Pass everything;
  for (const Plan::Store& store : plan_.stores) everything.stores.push_back(&store);
  for (int i = 0; i < plan_.reductions.size(); ++i) everything.reductions.push_back(i);
  uses_ = CountUses(everything);

  for (int stage = 0; stage < plan_.stages(); ++stage) {
    Pass pass;
    for (const Plan::Store& store : plan_.stores) {
      if (plan_.steps[store.value].stage != stage) continue;
      if (plan_.IsInner(store.access.address)) {
        pass.stores.push_back(&store);
      } else {
        WriteStore(store);
      }
    }
    for (int i = 0; i < plan_.reductions.size(); ++i) {
      if (plan_.reductions[i].stage == stage) pass.reductions.push_back(i);
    }
    if (!pass.stores.empty() || !pass.reductions.empty()) WritePass(pass);
  }

  scope_.Finish(start, body_, kernel);
  kernel.definition.attributes =
      fmt::format("__global__ void __launch_bounds__({})", kernel.threads);
  return kernel;
}

std::vector<int> Writer::CountUses(const Pass& pass) const {
  std::vector<int> uses(plan_.steps.size());
  for (const Plan::Store* store : pass.stores) ++uses[store->value];
  for (int reduction : pass.reductions) {
    for (NodeId input : plan_.reductions[reduction].inputs) ++uses[input];
  }
  for (NodeId id = static_cast<NodeId>(uses.size()) - 1; id >= 0; --id) {
    const auto* apply = plan_.steps[id].As<ir::Apply>();
    if (apply == nullptr || uses[id] == 0) continue;
    for (NodeId arg : apply->args) ++uses[arg];
  }
  return uses;
}

void Writer::OpenLoop(const Pass& pass) {
  loop_.emplace();
  const std::vector<int> uses = CountUses(pass);
  for (NodeId id = 0; id < uses.size(); ++id) {
    if (!plan_.steps[id].inner) continue;
    uses_[id] = uses[id];
    declared_[id] = false;
  }
}

void Writer::WriteStore(const Plan::Store& store) {
  const auto& [tensor, address] = store.access;
  Expr value = Value(store.value);
  if (!IsTrivial(plan_.steps[store.value], value) && cuda::Print(value).size() > kLongOperand)
    value = Declare(store.value, value);
  cuda::Statement write = IsVaried(address)
                              ? cuda::Evaluate(StoreLanes(store.access, value))
                              : cuda::Assign(scope_.Element({tensor, Here(address)}), value);
  const std::optional<Expr> condition = StoreCondition(plan_.IsInner(address));
  if (!condition) return Add(std::move(write));
  cuda::Block& block = loop_ ? *loop_ : body_;
  auto* last = block.empty() ? nullptr : std::get_if<cuda::Statement::If>(&block.back().what);
  if (last != nullptr && cuda::Print(last->condition) == cuda::Print(*condition)) {
    last->then.push_back(std::move(write));
  } else {
    Add(cuda::If(*condition, {std::move(write)}));
  }
}

bool Writer::InputHasLanes(int reduction) const {
  return absl::c_any_of(plan_.reductions[reduction].inputs,
                        [&](NodeId id) { return has_lanes_[id]; });
}

Expr Writer::Input(int reduction) {
  std::vector<Expr> parts;
  for (NodeId input : plan_.reductions[reduction].inputs) parts.push_back(Operand(input));
  return parts.size() == 1 ? parts[0] : cuda::Call("tdsl::zip", std::move(parts));
}

std::string Writer::TotalName(int reduction) const {
  const Plan::Reduction& planned = plan_.reductions[reduction];
  return planned.name.empty() ? std::string(NounFor(plan_, planned)) : planned.name;
}

Expr Writer::DeclareRunning(int reduction, const std::string& total_type) {
  const std::string name = scope_.Claim("running_" + TotalName(reduction));
  const Expr reducer = SpellReducer(plan_.reductions[reduction].reducer);
  Add(cuda::Declare(cuda::Print(cuda::Template("tdsl::Running", {reducer, cuda::Name(total_type)})),
                    name));
  return cuda::Name(name);
}

void Writer::DeclareTotal(int reduction, Expr value) {
  const Plan::Reduction& planned = plan_.reductions[reduction];
  const bool is_plain = planned.inputs.size() == 1 && !TotalHasLanes(reduction);
  totals_[reduction] = scope_.Claim(TotalName(reduction));
  Add(cuda::Declare("const " + (is_plain ? TotalType(plan_, planned) : "auto"), totals_[reduction],
                    std::move(value)));
}

Expr Writer::Operand(NodeId id, bool of_inner) {
  const Plan::Step& step = plan_.steps[id];
  Expr value = Value(id);
  if (IsTrivial(step, value)) return value;
  const bool is_invariant = loop_ && of_inner && !step.inner;
  const bool is_long = cuda::Print(value).size() > kLongOperand;
  return !step.name.empty() || is_invariant || is_long ? Declare(id, value) : value;
}

Expr Writer::Value(NodeId id) {
  if (declared_[id]) return cuda::Name(names_[id]);
  const Plan::Step& step = plan_.steps[id];
  const Expr value = Spell(step, has_lanes_[id]);
  return uses_[id] > 1 && !IsTrivial(step, value) ? Declare(id, value) : value;
}

Expr Writer::Spell(const Plan::Step& step, bool has_lanes) {
  if (const auto* constant = step.As<ir::Scalar>()) return SpellConstant(*constant, step.dtype);
  if (const auto* index = step.As<ir::Index>()) {
    return has_lanes ? IndexLanes(*index, step.dtype) : scope_.SpellAs(Here(*index), step.dtype);
  }
  if (const auto* load = step.As<Plan::Access>()) {
    return has_lanes ? LoadLanes(*load) : scope_.Element({load->tensor, Here(load->address)});
  }
  if (const auto* total = step.As<Plan::Total>()) {
    Expr name = cuda::Name(totals_[total->reduction]);
    const std::string_view member =
        MemberName(plan_.reductions[total->reduction].reducer, total->element);
    if (member.empty()) return name;
    return has_lanes ? cuda::Call(fmt::format("tdsl::{}_of", member), {name})
                     : cuda::Member(name, member);
  }
  const auto& [op, args] = *step.As<ir::Apply>();
  std::vector<Expr> arguments;
  for (NodeId arg : args) arguments.push_back(Operand(arg, step.inner));
  return SpellApply(op, step.dtype, plan_.steps[args.back()].dtype, has_lanes,
                    std::move(arguments));
}

Expr Writer::Declare(NodeId id, Expr value) {
  const Plan::Step& step = plan_.steps[id];
  if (names_[id].empty()) {
    const auto* load = step.As<Plan::Access>();
    names_[id] = scope_.Claim(!step.name.empty() ? step.name
                              : load != nullptr  ? scope_.TensorName(load->tensor) + "_value"
                                                 : NounFor(plan_, step));
  }
  const std::string_view type = has_lanes_[id] ? "auto" : cuda::TypeName(step.dtype);
  (loop_ && step.inner ? *loop_ : body_)
      .push_back(cuda::Declare(fmt::format("const {}", type), names_[id], std::move(value)));
  declared_[id] = true;
  return cuda::Name(names_[id]);
}

}  // namespace tdsl::backend
