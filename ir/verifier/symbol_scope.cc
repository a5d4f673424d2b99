#include "ir/verifier/symbol_scope.h"

#include "ir/verifier/checker.h"

namespace tdsl::ir::verifier {

absl::Status SymbolScope::AddSizes(std::span<const int> sizes) {
  for (int id : sizes) {
    TDSL_REQUIRE(id >= 0 && id < std::ssize(module_.symbols), "there is no symbol {}", id);
    TDSL_REQUIRE(known_.insert(id).second, "{} is a size twice", Describe(module_.SymbolVar(id)));
    needs_.push_back(id);
  }
  return absl::OkStatus();
}

absl::Status SymbolScope::Count(const Var& counter) { return Add(counter); }

absl::Status SymbolScope::Define(const Var& symbol) {
  ABSL_RETURN_IF_ERROR(Add(symbol));
  TDSL_REQUIRE(defined_.insert(symbol.id).second, "{} is defined twice", Describe(symbol));
  return absl::OkStatus();
}

absl::Status SymbolScope::Call(const Summary& callee) {
  for (int id : callee.needs) ABSL_RETURN_IF_ERROR(Use(module_.SymbolVar(id)));
  for (int id : callee.defines) ABSL_RETURN_IF_ERROR(Define(module_.SymbolVar(id)));
  return absl::OkStatus();
}

absl::Status SymbolScope::Use(const Var& symbol) {
  ABSL_RETURN_IF_ERROR(CheckVar(symbol));
  if (known_.contains(symbol.id)) return absl::OkStatus();
  TDSL_REQUIRE(!is_entry_, "{} has no value here", Describe(symbol));
  known_.insert(symbol.id);
  needs_.push_back(symbol.id);
  return absl::OkStatus();
}

void SymbolScope::Close(size_t opened) {
  for (; order_.size() > opened; order_.pop_back()) known_.erase(order_.back());
}

bool SymbolScope::DependsOnData(const Index& index) const {
  bool depends = false;
  index.ForEachVar([&](const Var& var) {
    depends |= var.kind == Var::Kind::kSymbol && defined_.contains(var.id);
  });
  return depends;
}

SymbolScope::Summary SymbolScope::Summarize() const { return {needs_, order_}; }

absl::Status SymbolScope::CheckVar(const Var& symbol) const {
  TDSL_REQUIRE(symbol.kind == Var::Kind::kSymbol && symbol.id >= 0 &&
                   symbol.id < std::ssize(module_.symbols),
               "there is no symbol {}", symbol.id);
  TDSL_REQUIRE(symbol == module_.SymbolVar(symbol.id), "a variable for {} has bound {}, not {}",
               Describe(symbol), symbol.bound, module_.symbols[symbol.id].bound);
  return absl::OkStatus();
}

absl::Status SymbolScope::Add(const Var& symbol) {
  ABSL_RETURN_IF_ERROR(CheckVar(symbol));
  TDSL_REQUIRE(known_.insert(symbol.id).second, "{} already has a value", Describe(symbol));
  order_.push_back(symbol.id);
  return absl::OkStatus();
}

std::string SymbolScope::Describe(const Var& symbol) const {
  const std::string& name = module_.symbols[symbol.id].name;
  return name.empty() ? fmt::format("symbol {}", symbol.id) : fmt::format("symbol '{}'", name);
}

}  // namespace tdsl::ir::verifier
