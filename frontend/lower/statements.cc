#include "frontend/lower/statements.h"

#include "fmt/format.h"
#include "frontend/lower/expressions.h"
#include "frontend/lower/notation.h"
#include "frontend/lower/operands.h"
#include "frontend/lower/operators.h"

namespace tdsl::frontend {
namespace {

class Executor {
 public:
  explicit Executor(Frame& frame) : frame_(frame) {}

  void Run(const syntax::Block& block) {
    const Frame::Scope scope(frame_);
    for (const syntax::Statement& statement : block) {
      if (returned || !session().Enter(statement.location)) return;
      std::visit([&](const auto& kind) { Run(kind, frame_.At(statement.location)); },
                 statement.kind);
      session().Leave();
    }
  }

  std::optional<Operand> returned;
  bool skipped = false;  // Whether a statement could not be checked. It may have returned.

 private:
  Session& session() const { return frame_.session(); }

  void Skip() {
    skipped = true;
    frame_.ForgetVariables();
  }

  void Run(const syntax::Bind& bind, const Site&) {
    const syntax::Identifier& name = bind.pattern.name;
    Operand operand{Poison{}, bind.value.location};
    if (bind.binders.empty()) {
      operand = EvaluateOperand(frame_, bind.value);
    } else if (name.text.empty()) {
      session().Error(name.location, "index notation defines one tensor, not a tuple");
    } else {
      operand.value =
          EvaluateIndexed(frame_, frame_.At(bind.value.location), bind.binders, bind.value);
    }
    std::optional<Type> type;
    if (bind.type) {
      NameValue(frame_.emitter.function, operand.value, name.text);
      type = ResolveType(frame_, *bind.type);
      const std::string what = name.text.empty() ? "the value" : fmt::format("'{}'", name.text);
      operand.value =
          type ? Conform(frame_.At(bind.type->location), operand, *type, what, bind.type->location)
               : Poison{};
    }
    Declare(bind.pattern, operand.value, bind.is_variable, type);
  }

  void Declare(const syntax::Pattern& pattern, Value value, bool is_variable,
               const std::optional<Type>& type) {
    if (!pattern.name.text.empty()) {
      NameValue(frame_.emitter.function, value, pattern.name.text);
      Binding& binding = frame_.Bind(pattern.name, std::move(value));
      binding.is_variable = is_variable;
      if (is_variable) binding.type = type;
      return;
    }
    const size_t count = pattern.parts.size();
    if (!value.Is<Poison>() && (!IsSequence(value) || value.As<Tuple>()->items().size() != count)) {
      value = session().Error(pattern.name.location,
                              fmt::format("cannot unpack {} into {}", Describe(value),
                                          Count(std::ssize(pattern.parts), "name")));
    }
    for (size_t i = 0; i < count; ++i) {
      Declare(pattern.parts[i], value.Is<Poison>() ? value : value.As<Tuple>()->items()[i],
              is_variable,
              type && type->members && !value.Is<Poison>() ? std::optional((*type->members)[i])
                                                           : std::nullopt);
    }
  }

  void Run(const syntax::Assign& assign, const Site& site) {
    Operand operand = EvaluateOperand(frame_, assign.value);
    if (assign.op.starts_with('?')) {
      session().Unsupported(site.location, fmt::format("'{}'", assign.op));
      return;
    }
    if (assign.op != "=" && assign.target.As<syntax::Name>()) {
      const std::string_view op = std::string_view(assign.op).substr(0, assign.op.size() - 1);
      const Operand old = EvaluateOperand(frame_, assign.target);
      operand = {ApplyBinary(frame_.At(site.location, op), old, operand), site.location};
    }
    if (assign.op != "=" && assign.target.As<syntax::Sequence>()) {
      site.Error(fmt::format("'{}' updates one variable, not a tuple", assign.op));
      return;
    }
    Store(assign.target, std::move(operand));
  }

  void Store(const syntax::Expr& target, Operand operand) {
    const Site site = frame_.At(target.location);
    if (const auto* name = target.As<syntax::Name>()) {
      StoreInVariable(site, name->text, std::move(operand));
    } else if (const auto* sequence = target.As<syntax::Sequence>()) {
      std::vector<Operand> items = Items(operand);
      if (!IsSequence(operand.value) || items.size() != sequence->items.size()) {
        Mismatch(site, operand, "the value", fmt::format("a tuple of {}", sequence->items.size()));
        items.assign(sequence->items.size(), {Poison{}, operand.location});
      }
      for (size_t i = 0; i < items.size(); ++i) Store(sequence->items[i], std::move(items[i]));
    } else if (target.As<syntax::Subscript>() || target.As<syntax::Member>()) {
      session().Unsupported(target.location, "assigning to part of a value");
    } else {
      site.Error("only a variable can be assigned to");
    }
  }

  void StoreInVariable(const Site& site, const std::string& name, Operand operand) {
    Binding* binding = frame_.FindLocal(name);
    if (binding == nullptr || !binding->is_variable) {
      const Operand old = frame_.LookUp(name, site.location);
      if (binding == nullptr && old.value.Is<Poison>()) return;
      std::vector<ir::Note> notes;
      if (old.declared)
        notes.push_back({*old.declared, fmt::format("'{}' is declared here", name)});
      site.Error(fmt::format("cannot assign to '{0}', which is not a variable; declare one with "
                             "'var {0} = ...'",
                             name),
                 std::move(notes));
      return;
    }
    if (binding->type) {
      NameValue(frame_.emitter.function, operand.value, name);
      operand.value =
          Conform(site, operand, *binding->type, fmt::format("'{}'", name), *binding->declared);
    }
    NameValue(frame_.emitter.function, operand.value, name);
    binding->value = std::move(operand.value);
  }

  void Run(const syntax::Return& leave, const Site& site) {
    returned = leave.value ? EvaluateOperand(frame_, *leave.value) : Operand{None{}, site.location};
  }

  void Run(const syntax::If& choice, const Site& site) {
    for (const syntax::If::Branch& branch : choice.branches) {
      if (!branch.condition) return Run(branch.body);
      const Operand condition = EvaluateCondition(frame_, *branch.condition);
      const std::optional<bool> known = KnownBool(condition.value);
      if (known == true) return Run(branch.body);
      if (known == false) continue;
      if (DTypeOf(condition.value) == ir::DType::kBool && ShapeOf(condition.value).empty()) {
        session().Unsupported(condition.location, "'if' on a run-time value");
      } else {
        Mismatch(site, condition, "the condition", "one bool");
      }
      return Skip();
    }
  }

  void Run(const syntax::For&, const Site& site) {
    session().Unsupported(site.location, "a 'for' loop");
    Skip();
  }

  void Run(const syntax::While&, const Site& site) {
    session().Unsupported(site.location, "a 'while' loop");
    Skip();
  }

  void Run(const syntax::Expr& expr, const Site& site) {
    const Value value = EvaluateOperand(frame_, expr).value;
    if (value.Is<None>() || value.Is<Poison>()) return;
    site.Error("this value is never used; name it with 'let', or 'return' it");
    skipped = true;
  }

  Frame& frame_;
};

}  // namespace

Value RunBody(Frame& frame, const syntax::Function& function, const std::optional<Type>& result) {
  Executor executor(frame);
  executor.Run(function.body);
  if (executor.skipped) return Poison{};
  if (!function.result) return executor.returned ? executor.returned->value : None{};
  if (!executor.returned) {
    return frame.session().Error(
        function.name.location,
        fmt::format("'{}' ends without returning its result", function.name.text));
  }
  if (!result) return Poison{};
  return Conform(frame.At(executor.returned->location), *executor.returned, *result, "the result",
                 function.result->location);
}

void NameValue(ir::Function& function, const Value& value, const std::string& name) {
  const auto* tensor = value.As<Tensor>();
  if (tensor == nullptr || !function[tensor->id].name.empty()) return;
  function[tensor->id].name = name;
  function[tensor->id].type = tensor->type;  // A written type may have named its dimensions.
}

}  // namespace tdsl::frontend
