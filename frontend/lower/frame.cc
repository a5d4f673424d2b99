#include "frontend/lower/frame.h"

#include "fmt/format.h"
#include "frontend/lower/builtins.h"
#include "frontend/lower/expressions.h"
#include "frontend/lower/program.h"
#include "frontend/lower/sizes.h"

namespace tdsl::frontend {

Binding& Frame::Bind(const syntax::Identifier& name, Value value) {
  return scopes_.back()[name.text] = {std::move(value), &name.location};
}

Binding* Frame::FindLocal(std::string_view name) {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto found = scope->find(name); found != scope->end()) return &found->second;
  }
  return nullptr;
}

Operand Frame::LookUp(std::string_view name, const ir::Location& location) {
  if (const Binding* local = FindLocal(name)) {
    return {.value = local->value, .location = location, .declared = local->declared};
  }
  if (const auto found = unit.globals.find(name); found != unit.globals.end()) {
    Global& global = found->second;
    return {.value = Resolve(session(), unit, global),
            .location = location,
            .declared = &global.declared};
  }
  if (std::optional<Value> builtin = FindBuiltin(name)) {
    if (!builtin->Is<Poison>()) return {std::move(*builtin), location};
    return {session().Unsupported(location, fmt::format("'{}'", name)), location};
  }
  std::vector<std::string> known = BuiltinNames();
  for (const auto& [global, value] : unit.globals) known.push_back(global);
  for (const auto& scope : scopes_) {
    for (const auto& [local, binding] : scope) known.emplace_back(local);
  }
  std::string advice = ir::SuggestNearest(name, known);
  if (IsLibraryModule(name)) advice = fmt::format("; write 'import {};' first", name);
  if (session().MeshAxisNamed(name)) advice = "; a mesh axis is not a value";
  return {session().Error(location, fmt::format("unknown name '{}'{}", name, advice)), location};
}

void Frame::ForgetVariables() {
  for (auto& scope : scopes_) {
    for (auto& [name, binding] : scope) {
      if (binding.is_variable) binding.value = Poison{};
    }
  }
}

Value Resolve(Session& session, Unit& unit, Global& global) {
  if (global.pending == nullptr) return global.value;
  if (global.evaluating) return session.Error(global.declared, "this constant depends on itself");
  global.evaluating = true;
  global.value = EvaluateAtTopLevel(session, unit, *global.pending);
  if (global.is_dim) {
    global.value = DeclareDim(session, global.name, {global.value, global.pending->location});
  }
  global.pending = nullptr;
  if (auto* size = std::get_if<Integer>(&global.value.kind)) size->name = global.name;
  return global.value;
}

}  // namespace tdsl::frontend
