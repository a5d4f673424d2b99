#include "frontend/lower/calls.h"

#include <algorithm>

#include "fmt/format.h"
#include "fmt/ranges.h"
#include "frontend/lower/builtins.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/expressions.h"
#include "frontend/lower/functions.h"
#include "frontend/lower/notation.h"

namespace tdsl::frontend {
namespace {

// What matching needs to know of a callee.
struct Signature {
  std::vector<std::string> names;
  std::vector<bool> required;
  bool variadic = false;
  std::vector<ir::Note> notes;
};

Signature SignatureOf(const Value& callee) {
  if (callee.Is<ir::DType>()) return {{"x"}, {true}};
  Signature signature;
  if (const auto* function = callee.As<UserFunction>()) {
    for (const syntax::Field& parameter : function->syntax->parameters) {
      signature.names.push_back(parameter.name.text);
      signature.required.push_back(parameter.default_value == nullptr);
    }
    const syntax::Identifier& name = function->syntax->name;
    signature.notes.push_back({name.location, fmt::format("'{}' is declared here", name.text)});
    return signature;
  }
  const Builtin& builtin = **callee.As<const Builtin*>();
  for (std::string_view name : builtin.parameters) {
    signature.required.push_back(signature.names.size() < builtin.required);
    signature.names.emplace_back(name);
  }
  signature.variadic = builtin.variadic;
  return signature;
}

// An entry for each parameter, empty if it was left out, and then any extra arguments.
using Matched = std::vector<std::optional<Operand>>;

std::optional<Matched> MatchArguments(const Site& site, const Signature& signature,
                                      const syntax::Call& call, std::vector<Operand> operands) {
  auto refuse = [&](const ir::Location& location, std::string message) {
    site.session().Error(location, std::move(message), signature.notes);
    return std::nullopt;
  };
  const std::vector<std::string>& names = signature.names;
  const size_t positional =
      signature.variadic ? std::ranges::count(signature.required, true) : names.size();
  Matched matched(names.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const std::optional<syntax::Identifier>& keyword = call.arguments[i].keyword;
    size_t slot = i;
    if (keyword) {
      slot = std::ranges::find(names, keyword->text) - names.begin();
      if (slot == names.size()) {
        std::string advice = ir::SuggestNearest(keyword->text, names);
        if (advice.empty() && !names.empty())
          advice = fmt::format("; it has: {}", fmt::join(names, ", "));
        return refuse(keyword->location, fmt::format("'{}' has no parameter '{}'{}", site.name,
                                                     keyword->text, advice));
      }
      if (matched[slot])
        return refuse(keyword->location, fmt::format("'{}' is given twice", keyword->text));
    } else if (i > 0 && call.arguments[i - 1].keyword) {
      return refuse(operands[i].location, "an argument without a name cannot follow a named one");
    } else if (i >= positional) {
      if (!signature.variadic) {
        return refuse(operands[i].location,
                      fmt::format("'{}' takes {}, but is given {}", site.name,
                                  Count(std::ssize(names), "argument"), operands.size()));
      }
      slot = matched.size();
      matched.emplace_back();
    }
    matched[slot] = std::move(operands[i]);
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (matched[i] || !signature.required[i]) continue;
    return refuse(site.location, fmt::format("'{}' needs the argument '{}'", site.name, names[i]));
  }
  return matched;
}

Value EvaluateReducerCall(Frame& frame, const Site& site, const Value& callee,
                          const syntax::Call& call) {
  if (callee.Is<Poison>()) return callee;
  const auto* builtin = callee.As<const Builtin*>();
  const std::optional<Reduction> reduction = builtin ? (*builtin)->reduction : std::nullopt;
  if (!reduction) {
    return site.Error(
        fmt::format("'for' needs a reducer such as sum or max, and '{}' is not one", site.name));
  }
  const syntax::Call::Argument& body = call.arguments.front();
  if (call.arguments.size() > 1 || body.keyword || body.inout) {
    return site.Error(
        fmt::format("with 'for', '{}' takes one expression and nothing else", site.name));
  }
  return EvaluateReducer(frame, site, *reduction, call.binders, *body.value);
}

Value Invoke(const Site& site, const Operand& callee, const syntax::Call& call,
             std::vector<Operand> operands) {
  const auto* builtin = callee.value.As<const Builtin*>();
  if (builtin == nullptr && !callee.value.Is<UserFunction>() && !callee.value.Is<ir::DType>()) {
    return site.Error(callee, fmt::format("cannot call {}", Describe(callee.value)));
  }
  const bool poisoned = std::ranges::any_of(operands, &Value::Is<Poison>, &Operand::value);
  std::optional<Matched> matched =
      MatchArguments(site, SignatureOf(callee.value), call, std::move(operands));
  if (!matched || poisoned) return Poison{};
  if (const auto* function = callee.value.As<UserFunction>())
    return CallFunction(site, *function, *matched);
  std::vector<Operand> arguments;
  for (std::optional<Operand>& argument : *matched) {
    arguments.push_back(std::move(argument).value_or(Operand{None{}, site.location}));
  }
  if (builtin != nullptr) return (*builtin)->lower(site, arguments);
  return Cast(site, arguments[0], *callee.value.As<ir::DType>());
}

}  // namespace

Value CallValue(const Site& site, const Operand& callee, std::vector<Operand> operands) {
  if (callee.value.Is<Poison>()) return Poison{};
  syntax::Call call;
  call.arguments.resize(operands.size());
  return Invoke(site, callee, call, std::move(operands));
}

Value EvaluateCall(Frame& frame, const syntax::Call& call, const ir::Location& location) {
  const Operand callee = EvaluateOperand(frame, *call.callee);
  const auto* member = call.callee->As<syntax::Member>();
  const Site site =
      frame.At(location, member ? std::string_view(member->name.text) : callee.Spelling());
  if (IsUnsupported(callee.value)) return callee.value;
  if (!call.binders.empty()) return EvaluateReducerCall(frame, site, callee.value, call);
  std::vector<Operand> operands;
  for (const syntax::Call::Argument& argument : call.arguments) {
    Operand& operand = operands.emplace_back(EvaluateOperand(frame, *argument.value));
    if (argument.inout) operand.value = frame.session().Unsupported(operand.location, "'inout'");
  }
  return callee.value.Is<Poison>() ? Poison{} : Invoke(site, callee, call, std::move(operands));
}

}  // namespace tdsl::frontend
