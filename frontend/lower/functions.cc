#include "frontend/lower/functions.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "fmt/format.h"
#include "frontend/limits.h"
#include "frontend/lower/expressions.h"
#include "frontend/lower/generics.h"
#include "frontend/lower/operands.h"
#include "frontend/lower/sizes.h"
#include "frontend/lower/statements.h"

namespace tdsl::frontend {
namespace {

std::optional<Type> ResolveIfWritten(Frame& frame, const syntax::TypePtr& type) {
  return type ? ResolveType(frame, *type) : std::nullopt;
}

Value RunWithResultType(Frame& frame, const syntax::Function& function) {
  return RunBody(frame, function, ResolveIfWritten(frame, function.result));
}

void Finish(Emitter& emitter, const syntax::Function& source, std::string name) {
  emitter.function.name = std::move(name);
  emitter.function.location = source.name.location;
  if (emitter.function.exported) ListSizes(emitter.session, emitter.function);
  emitter.session.module.functions.push_back(std::move(emitter.function));
}

// The generics and then the parameters of one call, with their values.
using Bound = std::vector<std::pair<const syntax::Identifier*, Value>>;

std::optional<Bound> BindArguments(Frame& frame, const Site& site, const syntax::Function& function,
                                   std::span<const std::optional<Operand>> arguments) {
  if (!InferGenerics(frame, site, function, arguments)) return std::nullopt;
  Bound bound;
  for (const syntax::Identifier& generic : function.generics) {
    bound.emplace_back(&generic, frame.FindLocal(generic.text)->value);
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const syntax::Field& parameter = function.parameters[i];
    const std::optional<Operand>& given = arguments[i];
    Operand argument = given ? *given : EvaluateOperand(frame, *parameter.default_value);
    if (parameter.type) {
      const std::optional<Type> type = ResolveType(frame, *parameter.type);
      argument.value =
          type ? Conform(site, argument, *type, fmt::format("argument '{}'", parameter.name.text),
                         parameter.type->location)
               : Poison{};
    }
    bound.emplace_back(&parameter.name,
                       frame.Bind(parameter.name, std::move(argument.value)).value);
  }
  if (std::ranges::any_of(bound, &Value::Is<Poison>, &Bound::value_type::second))
    return std::nullopt;
  return bound;
}

Instance Instantiate(Session& session, UserFunction callee, const Bound& bound) {
  const auto emitter = std::make_unique<Emitter>(session);
  Frame frame(*emitter, *callee.unit);
  for (const auto& [name, value] : bound) {
    frame.Bind(*name, MapTensors(value, [&](const Tensor& argument) {
      return emitter->AddParameter(argument.type, name->text);
    }));
  }
  Instance instance{.result = RunWithResultType(frame, *callee.syntax)};
  if (!Holds<Tensor>(instance.result)) return instance;
  ForEachTensor(instance.result,
                [&](const Tensor& result) { emitter->function.body.results.push_back(result.id); });
  instance.name = session.NewFunctionName(callee.syntax->name.text);
  instance.operations = emitter->Operations();
  Finish(*emitter, *callee.syntax, instance.name);
  return instance;
}

Instance FindInstance(const Site& site, UserFunction callee, const Bound& bound) {
  Session& session = site.session();
  std::string key = Fingerprint(callee);
  for (const auto& [name, value] : bound) key += Fingerprint(value);
  if (const auto found = session.instances.find(key); found != session.instances.end()) {
    return found->second;
  }
  if (session.instances.size() >= kMaxInstances) {
    return {
        .result = session.Halt(
            site.location,
            fmt::format("functions are called with more than {} different sets of argument types "
                        "and constants",
                        kMaxInstances))};
  }
  session.calls.back().in_body = true;
  Instance instance = Instantiate(session, callee, bound);
  // An error in a library belongs to the user's call, so each such call must meet it afresh.
  if (!instance.result.Is<Poison>() || !callee.unit->file->is_library) {
    session.instances.emplace(std::move(key), instance);
  }
  return instance;
}

Value EmitCall(const Site& site, const Instance& instance, const Bound& bound) {
  if (!Holds<Tensor>(instance.result)) return instance.result;
  ir::Op call{ir::Call{instance.name}};
  for (const auto& [name, value] : bound) {
    ForEachTensor(value, [&](const Tensor& argument) { call.operands.push_back(argument.id); });
  }
  std::vector<ir::TensorType> types;
  ForEachTensor(instance.result, [&](const Tensor& result) { types.push_back(result.type); });
  const std::vector<ir::ValueId> results = site.builder().Add(std::move(call), std::move(types));
  site.emitter.callee_operations += instance.operations;
  auto next = results.begin();
  return MapTensors(instance.result, [&](const Tensor&) { return site.Wrap(*next++); });
}

std::optional<ir::Port> AsPort(Session& session, const std::string& name,
                               const syntax::Type& written, const Type& type) {
  if (type.members) {
    session.Unsupported(written.location, "a tuple as one parameter or result of an entry point");
    return std::nullopt;
  }
  if (type.ellipsis) {
    session.Error(written.location,
                  "an entry point's types must list every dimension, without '...'");
    return std::nullopt;
  }
  return ir::Port{name, type.tensor,
                  type.sharding.value_or(ir::Sharding::Replicated(type.tensor.rank()))};
}

void DeclareInputs(Frame& frame, const syntax::Function& source) {
  Session& session = frame.session();
  for (const syntax::Identifier& generic : source.generics) {
    frame.Bind(generic,
               session.Error(source.generics.front().location, "an entry point cannot be generic"));
  }
  for (const syntax::Field& parameter : source.parameters) {
    const auto& [name, location] = parameter.name;
    if (!parameter.type) {
      session.Error(location, fmt::format("'{}' needs a type, since '{}' is an entry point", name,
                                          source.name.text));
    } else if (parameter.default_value) {
      session.Error(parameter.default_value->location,
                    "a parameter of an entry point cannot have a default");
    }
    Value value;
    const std::optional<Type> type = ResolveIfWritten(frame, parameter.type);
    if (auto port = type ? AsPort(session, name, *parameter.type, *type) : std::nullopt) {
      value = frame.emitter.AddParameter(port->type, name);
      frame.emitter.function.inputs.push_back(std::move(*port));
    }
    frame.Bind(parameter.name, std::move(value)).is_variable = parameter.inout;
  }
}

// Gives the type that the body must return. The ports hold its placements, so it has none.
std::optional<Type> DeclareOutputs(Frame& frame, const syntax::Function& source) {
  Session& session = frame.session();
  if (!source.result && std::ranges::none_of(source.parameters, &syntax::Field::inout)) {
    session.Error(
        source.name.location,
        fmt::format("entry point '{}' needs a result type, as in '-> f32[N]'", source.name.text));
  }
  std::optional<Type> result = ResolveIfWritten(frame, source.result);
  if (!result) return std::nullopt;
  std::vector<ir::Port>& ports = frame.emitter.function.outputs;
  auto declare = [&](const std::string& name, const syntax::Type& written, Type& type) {
    if (auto port = AsPort(session, name, written, type)) ports.push_back(std::move(*port));
    type.sharding.reset();
  };
  const auto* tuple = source.result->As<syntax::TupleType>();
  if (tuple == nullptr) {
    declare("result", *source.result, *result);
    return result;
  }
  auto unnamed = [](const syntax::Field& member) { return member.name.text.empty(); };
  if (tuple->members.empty() || std::ranges::any_of(tuple->members, unnamed)) {
    session.Error(source.result->location,
                  "an entry point's results need names, as in '-> (y: f32[N], count: i32)'");
    return std::nullopt;
  }
  for (size_t i = 0; i < tuple->members.size(); ++i) {
    const syntax::Field& member = tuple->members[i];
    declare(member.name.text, *member.type,
            tuple->members.size() == 1 ? *result : (*result->members)[i]);
  }
  return result;
}

}  // namespace

Value CallFunction(const Site& site, UserFunction callee,
                   std::span<const std::optional<Operand>> arguments) {
  Session& session = site.session();
  const syntax::Function& function = *callee.syntax;
  auto is_callee = [&](const Session::ActiveCall& call) { return call.callee.syntax == &function; };
  if (std::ranges::any_of(session.calls, is_callee)) {
    return site.Error(
        fmt::format("'{}' calls itself, and functions cannot be recursive", function.name.text));
  }
  if (session.calls.size() >= kMaxCallDepth) {
    return session.Halt(site.location,
                        fmt::format("calls are nested more than {} deep", kMaxCallDepth));
  }
  session.calls.push_back({callee, site.location});
  const absl::Cleanup leave = [&] { session.calls.pop_back(); };

  Frame frame(site.emitter, *callee.unit);
  const std::optional<Bound> bound = BindArguments(frame, site, function, arguments);
  if (!bound) return Poison{};
  session.called.insert(&function);
  if (std::ranges::none_of(*bound, Holds<Element>, &Bound::value_type::second)) {
    return EmitCall(site, FindInstance(site, callee, *bound), *bound);
  }
  session.calls.back().in_body = true;
  return RunWithResultType(frame, function);
}

void LowerEntryPoint(Session& session, UserFunction entry) {
  const syntax::Function& source = *entry.syntax;
  Emitter emitter(session);
  Frame frame(emitter, *entry.unit);
  DeclareInputs(frame, source);
  const Value returned = RunBody(frame, source, DeclareOutputs(frame, source));
  if (returned.Is<Poison>() || session.diagnostics.count() > 0) return;
  ir::Function& function = emitter.function;
  for (const Operand& result : Items({returned, source.result->location})) {
    const std::optional<Tensor> tensor = AsTensor(frame.At(result.location), result);
    if (!tensor) return;
    NameValue(function, *tensor, function.outputs[function.body.results.size()].name);
    function.body.results.push_back(tensor->id);
  }
  function.exported = true;
  Finish(emitter, source, source.name.text);
}

void CheckUncalled(Session& session, UserFunction function) {
  Emitter emitter(session);
  Frame frame(emitter, *function.unit);
  for (const syntax::Identifier& generic : function.syntax->generics) frame.Bind(generic, Poison{});
  for (const syntax::Field& parameter : function.syntax->parameters) {
    if (parameter.default_value) EvaluateOperand(frame, *parameter.default_value);
    const std::optional<Type> type = ResolveIfWritten(frame, parameter.type);
    // A caller may give an integer or a bool that the body needs to know at compile time.
    const bool is_known = type && !type->members && !type->ellipsis &&
                          (type->tensor.rank() > 0 || IsInexact(type->tensor.dtype));
    Value value = is_known ? Value(emitter.AddParameter(type->tensor, "")) : Poison{};
    frame.Bind(parameter.name, std::move(value)).is_variable = parameter.inout;
  }
  RunWithResultType(frame, *function.syntax);
}

}  // namespace tdsl::frontend
