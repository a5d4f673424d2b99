#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "ir/module.h"

namespace tdsl::ir::verifier {

// The symbols that have a value at each place in a function.
class SymbolScope {
 public:
  // What a call of the function means for its caller's scope.
  struct Summary {
    std::vector<int> needs;
    std::vector<int> defines;
  };

  SymbolScope(const Module& module, const Function& function)
      : module_(module), is_entry_(function.exported) {}

  absl::Status AddSizes(std::span<const int> sizes);
  absl::Status Count(const Var& counter);
  absl::Status Define(const Var& symbol);
  absl::Status Call(const Summary& callee);
  // In a function that is no entry point, a symbol that is not in scope must be in its callers'.
  absl::Status Use(const Var& symbol);

  // Around a region.
  size_t Open() const { return order_.size(); }
  void Close(size_t opened);

  bool DependsOnData(const Index& index) const;
  Summary Summarize() const;

 private:
  absl::Status CheckVar(const Var& symbol) const;
  absl::Status Add(const Var& symbol);
  std::string Describe(const Var& symbol) const;

  const Module& module_;
  bool is_entry_;
  absl::flat_hash_set<int> known_;
  std::vector<int> order_;            // Those of `known_` that this function gives a value.
  std::vector<int> needs_;            // The others.
  absl::flat_hash_set<int> defined_;  // By a Define, in scope or not.
};

}  // namespace tdsl::ir::verifier
