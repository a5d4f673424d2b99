#include "frontend/lower/control/loop_region.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "fmt/format.h"
#include "frontend/lower/control/checkpoint.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/scalar_forms.h"
#include "frontend/lower/sizes.h"
#include "frontend/lower/types/trees.h"
#include "ir/regions.h"
#include "ir/symbols.h"

namespace tdsl::frontend {
namespace {

// A leaf of a variable, and how it gets from one trip to the next.
struct Slot {
  enum class Kind : uint8_t { kFixed, kStepped, kCarried };
  Value initial;
  Kind kind = Kind::kFixed;
  int64_t step = 0;     // A stepped integer gains this in each trip.
  ir::TensorType type;  // Of a carried one.
  Value entering;       // In the pass under way: at the start of a trip, and at its end.
  Value leaving;
};

struct Variable {
  Binding* binding;
  Value outline;  // It has the structure that holds the slots.
  std::vector<Slot> slots;
};

// The values of a loop that unrolling would work out at compile time: they owe nothing to a tensor.
struct Knowledge {
  void Learn(const ir::Block& block) {
    for (const ir::Op& op : block.ops) {
      if (op.As<ir::Branch>() != nullptr) knows_a_branch |= counted.contains(op.operands[0]);
      if (IsControl(op)) {
        for (const ir::Block& region : op.regions) Learn(region);
      }
      if (!absl::c_all_of(op.operands, [&](ir::ValueId id) { return known.contains(id); }))
        continue;
      known.insert(op.results.begin(), op.results.end());
      bool counts =
          absl::c_any_of(op.operands, [&](ir::ValueId id) { return counted.contains(id); });
      ir::ForEachSymbol(function, op, [&](const ir::Var& var) { counts |= var == counter; });
      if (counts) counted.insert(op.results.begin(), op.results.end());
    }
  }

  const ir::Function& function;
  std::optional<ir::Var> counter;
  absl::flat_hash_set<ir::ValueId> known;
  absl::flat_hash_set<ir::ValueId> counted;  // Those that depend on the counter.
  bool knows_a_branch = false;
};

// `from_data` tells which of the carried values start as tensors.
Rolled Judge(const ir::Function& function, const ir::Op& loop, std::vector<bool> from_data) {
  const ir::Block& region = loop.regions[0];
  bool knows_a_branch = false;
  for (bool grew = true; std::exchange(grew, false);) {
    Knowledge knowledge{function, loop.As<ir::Loop>()->counter};
    for (size_t i = 0; i < from_data.size(); ++i) {
      if (!from_data[i]) knowledge.known.insert(region.arguments[i]);
    }
    knowledge.Learn(region);
    knows_a_branch = knowledge.knows_a_branch;
    for (size_t i = 0; i < from_data.size(); ++i) {
      if (!from_data[i] && !knowledge.known.contains(region.results[i])) grew = from_data[i] = true;
    }
  }
  const size_t known = absl::c_count(from_data, false);
  if (known > 0 && known == from_data.size()) return Rolled::kAllKnown;
  return known > 0 || knows_a_branch ? Rolled::kSomeKnown : Rolled::kDone;
}

// The body is lowered with a guess at which slots change, and to what type, and again with a better
// guess until one holds. Each slot changes its kind at most twice.
class Roller {
 public:
  Roller(Frame& frame, const LoopPlan& plan)
      : frame_(frame),
        plan_(plan),
        site_(frame.At(plan.location)),
        start_(frame),
        first_symbol_(frame.session().module.symbols.size()) {}

  Rolled Run() {
    std::vector<Value>& memory = frame_.session().loops[plan_.syntax].carried;
    Reset();
    if (Recall(memory) && Pass() == Outcome::kStable && !CarriesInVain()) return Finish();
    Outcome outcome = Settle();
    // A float that meets no type is f32, unless the body needs f64. Errors are those with f32.
    if (outcome != Outcome::kStable && chose_float_) {
      default_float_ = ir::DType::kF64;
      outcome = Settle();
      default_float_ = ir::DType::kF32;
      if (outcome != Outcome::kStable) outcome = Settle();
    }
    if (outcome == Outcome::kStable) {
      memory = Summary();
      return Finish();
    }
    frame_.GiveUp();
    return outcome == Outcome::kTypesChange ? Rolled::kTypesChange : Rolled::kFailed;
  }

 private:
  enum class Outcome : uint8_t { kStable, kAgain, kTypesChange, kFailed };

  ir::Function& function() const { return frame_.emitter.function; }

  void ForEachSlot(absl::FunctionRef<void(Variable&, Slot&)> visit) {
    for (Variable& variable : variables_) {
      for (Slot& slot : variable.slots) visit(variable, slot);
    }
  }

  static void Carry(Slot& slot, ir::TensorType type) {
    slot.kind = Slot::Kind::kCarried;
    slot.type = std::move(type);
  }

  void Reset() {
    start_.Restore();
    variables_.clear();
    fixed_unchanged_ = false;
    for (Binding* binding : plan_.variables) {
      Variable& variable = variables_.emplace_back(Variable{binding, binding->value});
      ForEachLeaf(binding->value, [&](const Value& leaf) {
        Slot& slot = variable.slots.emplace_back(Slot{leaf});
        if (leaf.Is<Tensor>()) Carry(slot, leaf.As<Tensor>()->type);
      });
    }
    if (!plan_.trips) Carry(variables_[0].slots[0], {ir::DType::kBool});
  }

  Outcome Settle() {
    Reset();
    Outcome outcome = Outcome::kAgain;
    while (outcome == Outcome::kAgain) {
      start_.Restore();
      outcome = Pass();
    }
    return outcome;
  }

  // For each slot: its step, the element type of a carried scalar, or None if it is fixed.
  std::vector<Value> Summary() {
    std::vector<Value> summary;
    ForEachSlot([&](Variable&, Slot& slot) {
      summary.push_back(slot.kind == Slot::Kind::kFixed     ? Value(None{})
                        : slot.kind == Slot::Kind::kStepped ? Value(Integer{slot.step})
                                                            : Value(slot.type.dtype));
    });
    return summary;
  }

  // Starts from what an earlier lowering of this loop found.
  bool Recall(const std::vector<Value>& summary) {
    if (summary.size() != Summary().size()) return false;
    auto next = summary.begin();
    ForEachSlot([&](Variable&, Slot& slot) {
      const Value& found = *next++;
      const auto* dtype = found.As<ir::DType>();
      if (found.Is<Integer>() && IsIndex(slot.initial)) {
        slot.kind = Slot::Kind::kStepped;
        slot.step = static_cast<int64_t>(found.As<Integer>()->value);
      } else if (dtype != nullptr &&
                 (CanAdapt(slot.initial, *dtype) ||
                  (slot.initial.Is<Constant>() && DTypeOf(slot.initial) == *dtype))) {
        Carry(slot, {*dtype});
      }
    });
    return true;
  }

  // Whether a number was taken to change, and does not.
  bool CarriesInVain() {
    bool found = false;
    ForEachSlot([&](Variable&, Slot& slot) {
      found |= slot.kind == Slot::Kind::kCarried && !slot.initial.Is<Tensor>() &&
               (Identical(slot.leaving, slot.entering) || Identical(slot.leaving, slot.initial));
    });
    return found;
  }

  bool IsIndex(const Value& value) const {
    return IsWeak(value) && FormOf(frame_.emitter, value).has_value();
  }

  Value Stepped(const Slot& slot, const ir::Index& trips) const {
    return SizeValue({*FormOf(frame_.emitter, slot.initial) + trips * slot.step});
  }

  void Assign(absl::FunctionRef<Value(Variable&, Slot&)> value_of) {
    for (Variable& variable : variables_) {
      auto slot = variable.slots.begin();
      variable.binding->value =
          MapLeaves(variable.outline, [&](const Value&) { return value_of(variable, *slot++); });
    }
  }

  Outcome Pass() {
    if (plan_.trips) counter_ = NewCounter(frame_.session(), plan_.counter_name, *plan_.trips);
    Outcome outcome = Outcome::kFailed;
    region_ = ir::BuildBlock(function(), [&] {
      Assign([&](Variable& variable, Slot& slot) { return slot.entering = Enter(variable, slot); });
      plan_.run_trip(counter_ ? ir::Index(*counter_) : 0);
      if (!start_.failed() && !frame_.session().halted()) outcome = Review();
      if (outcome != Outcome::kStable) return;
      ForEachSlot([&](Variable&, Slot& slot) {
        if (slot.kind != Slot::Kind::kCarried) return;
        const ir::ValueId result = Materialize(site_, slot.leaving, slot.type).id;
        function().body.results.push_back(result);
      });
    });
    return outcome;
  }

  Value Enter(const Variable& variable, const Slot& slot) {
    if (slot.kind == Slot::Kind::kFixed) return slot.initial;
    if (slot.kind == Slot::Kind::kStepped) return Stepped(slot, ir::Index(*counter_));
    const ir::ValueId argument = function().AddValue({slot.type, variable.binding->ValueName()});
    function().body.arguments.push_back(argument);
    return site_.Wrap(argument);
  }

  Outcome Refuse(const Variable& variable, const Value& before, const Value& after) const {
    if (before.Is<UserFunction>() && after.Is<UserFunction>()) {
      site_.Error(fmt::format("{} cannot become another function in a loop that runs at run time",
                              variable.binding->Subject()));
      return Outcome::kTypesChange;
    }
    site_.Error(fmt::format("{} must keep its type in this loop, but {} becomes {}",
                            variable.binding->Subject(), Describe(before), Describe(after)));
    return Outcome::kTypesChange;
  }

  // The function's result takes its structure from the first `return`.
  bool Adopt(Variable& variable) {
    const Value& value = variable.binding->value;
    variable = {variable.binding, value};
    bool fit = true;
    ForEachLeaf(value, [&](const Value& leaf) {
      Slot& slot = variable.slots.emplace_back(Slot{leaf});
      if (!leaf.Is<Tensor>() && !IsRunTimeWeak(leaf) && !leaf.Is<Element>()) return;
      fit &= leaf.Is<Tensor>() ? !UsesSymbolsFrom(leaf, first_symbol_) : !leaf.Is<Element>();
      slot.initial = Absent{};
      Carry(slot, {*DTypeOf(leaf), ShapeOf(leaf)});
    });
    if (!fit) site_.Error("the result must have one type, whichever trip of this loop returns it");
    return fit;
  }

  // Compares the variables at the end of a trip with the guess, and mends that.
  Outcome Review() {
    for (Variable& variable : variables_) {
      const Value& value = variable.binding->value;
      // An earlier error has made it so, and whatever was computed from it.
      if (value.Is<Poison>() || variable.outline.Is<Poison>()) return Outcome::kFailed;
      if (variable.outline.Is<Absent>() && !value.Is<Absent>()) {
        return Adopt(variable) ? Outcome::kAgain : Outcome::kFailed;
      }
      auto slot = variable.slots.begin();
      const Value alike = ZipLeaves({{variable.outline, value}}, [&](std::span<const Value> pair) {
        if (Parts(pair[0]) == nullptr && Parts(pair[1]) == nullptr) {
          return (slot++)->leaving = pair[1];
        }
        Refuse(variable, pair[0], pair[1]);
        return Value();
      });
      if (alike.Is<Poison>()) return Outcome::kTypesChange;
    }
    // A number takes a default type only once no other slot has a type to give it.
    for (const bool typed : {true, false}) {
      Outcome outcome = Outcome::kStable;
      ForEachSlot([&](Variable& variable, Slot& slot) {
        if (outcome > Outcome::kAgain || IsWeak(slot.leaving) == typed) return;
        outcome = std::max(outcome, ReviewSlot(variable, slot));
      });
      if (outcome != Outcome::kStable) return outcome;
    }
    return FixUnchanged();
  }

  Outcome ReviewSlot(const Variable& variable, Slot& slot) {
    const Value& leaving = slot.leaving;
    if (slot.kind == Slot::Kind::kCarried) {
      const bool adapts = CanAdapt(leaving, slot.type.dtype) && IsWeak(slot.initial);
      if (!leaving.Is<Element>() && (adapts || CommonType(slot.entering, leaving))) {
        return Outcome::kStable;
      }
      return Refuse(variable, slot.entering, leaving);
    }
    const bool is_fixed = slot.kind == Slot::Kind::kFixed;
    if (Identical(leaving, is_fixed ? slot.initial : Stepped(slot, ir::Index(*counter_) + 1))) {
      return Outcome::kStable;
    }
    if (is_fixed && counter_ && IsIndex(slot.initial) && IsIndex(leaving)) {
      const Emitter& emitter = frame_.emitter;
      const ir::Index step = *FormOf(emitter, leaving) - *FormOf(emitter, slot.initial);
      if (step.IsConstant()) {
        slot.kind = Slot::Kind::kStepped;
        slot.step = step.constant();
        return Outcome::kAgain;
      }
    }
    std::optional<ir::TensorType> type = CommonType(slot.initial, leaving);
    // Where the first trip cannot be split off, a number is broadcast to start with.
    if (!type && leaving.Is<Tensor>() && CanAdapt(slot.initial, *DTypeOf(leaving)) &&
        !(plan_.trips && plan_.trips->IsConstant()) && !UsesSymbolsFrom(leaving, first_symbol_)) {
      type = leaving.As<Tensor>()->type;
    }
    if (!type || leaving.Is<Element>() || slot.initial.Is<Element>()) {
      return Refuse(variable, slot.initial, leaving);
    }
    if (IsWeak(slot.initial) && IsWeak(leaving) && IsFloat(type->dtype)) {
      type->dtype = default_float_;
      chose_float_ = true;
    }
    Carry(slot, *type);
    return Outcome::kAgain;
  }

  // Such as the other fields of a struct, of which one is assigned to.
  Outcome FixUnchanged() {
    Outcome outcome = Outcome::kStable;
    if (std::exchange(fixed_unchanged_, true)) return outcome;
    ForEachSlot([&](Variable&, Slot& slot) {
      if (slot.kind == Slot::Kind::kCarried && slot.initial.Is<Tensor>() &&
          Identical(slot.entering, slot.leaving)) {
        slot.kind = Slot::Kind::kFixed;
        outcome = Outcome::kAgain;
      }
    });
    return outcome;
  }

  Rolled Finish() {
    ir::Op loop{.kind = ir::Loop{counter_, plan_.trips.value_or(0)}, .origin = {plan_.location}};
    std::vector<bool> from_data;
    Assign([&](Variable& variable, Slot& slot) -> Value {
      if (slot.kind == Slot::Kind::kFixed) return slot.initial;
      if (slot.kind == Slot::Kind::kStepped) return Stepped(slot, *plan_.trips);
      from_data.push_back(slot.initial.Is<Tensor>());
      loop.operands.push_back(Materialize(site_, slot.initial, slot.type).id);
      loop.results.push_back(function().AddValue({slot.type, variable.binding->ValueName()}));
      return site_.Wrap(loop.results.back());
    });
    loop.regions.push_back(std::move(region_));
    ir::UpdateCaptures(loop);
    const Rolled rolled = Judge(function(), loop, std::move(from_data));
    if (!loop.results.empty() || !loop.regions[0].ops.empty()) {
      function().body.ops.push_back(std::move(loop));
    }
    return start_.failed() ? Rolled::kFailed : rolled;
  }

  Frame& frame_;
  const LoopPlan& plan_;
  const Site site_;
  const Checkpoint start_;
  const size_t first_symbol_;
  std::vector<Variable> variables_;
  std::optional<ir::Var> counter_;
  ir::Block region_;
  bool fixed_unchanged_ = false;
  ir::DType default_float_ = ir::DType::kF32;
  bool chose_float_ = false;
};

}  // namespace

Rolled RollLoop(Frame& frame, const LoopPlan& plan) {
  return std::make_unique<Roller>(frame, plan)->Run();
}

}  // namespace tdsl::frontend
