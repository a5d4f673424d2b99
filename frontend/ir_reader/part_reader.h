#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "frontend/source_file.h"
#include "grammar/TirParser.h"
#include "ir/diagnostics.h"
#include "ir/module.h"

namespace tdsl::frontend::ir_reader {

using Tir = grammar::TirParser;

// The first token of a piece of the parse tree, which is where an error in it points.
struct Place {
  // NOLINTBEGIN(google-explicit-constructor)
  Place(const antlr4::Token* token) : token(token) {}
  Place(antlr4::tree::TerminalNode* node) : token(node->getSymbol()) {}
  Place(antlr4::ParserRuleContext* rule) : token(rule->start) {}
  // NOLINTEND(google-explicit-constructor)

  const antlr4::Token* token;
};

// What the variables of an index may be, besides device coordinates and symbols.
struct IndexScope {
  const ir::Space* space = nullptr;
  const absl::flat_hash_map<std::string, ir::NodeId>* locals = nullptr;
};

// Reads the parts that ops are made of. The first error ends reading: it is thrown, as an
// ir::Diagnostic, to ReadIr.
class PartReader {
 public:
  // `mesh` is filled in before anything that names its axes is read.
  PartReader(SourceFilePtr file, const ir::Mesh& mesh) : file_(std::move(file)), mesh_(mesh) {}

  [[noreturn]] void Fail(Place place, std::string message) const;
  // Keeps short the lists whose cost is more than linear.
  void CheckLength(Place place, size_t length) const;

  // What `lookup` finds for the word at `place`.
  template <typename T>
  T Word(Place place, std::string_view what, std::optional<T> (*lookup)(std::string_view)) const {
    const std::string text = place.token->getText();
    const std::optional<T> found = lookup(text);
    if (!found) Fail(place, "unknown " + std::string(what) + " '" + text + "'");
    return *found;
  }

  // A name or a string, without its quotes. `skip` characters come before it in the token.
  std::string Text(Place place, size_t skip = 0) const;
  int64_t Integer(Place place, int64_t limit = kMaxInteger) const;
  ir::DType DType(Place place) const { return Word(place, "type", ir::DTypeNamed); }
  ir::Reducer Reducer(Place place) const { return Word(place, "reducer", ir::ReducerNamed); }

  // Adds the symbol to `module`.
  void Declare(Tir::SymbolContext* tree, ir::Module& module);
  ir::Var Symbol(Place place) const;
  void Declare(Tir::SourceContext* tree);
  SourceFilePtr Source(Place path) const;

  ir::Index Index(Tir::IndexContext* tree, IndexScope scope = {}) const;
  std::vector<ir::Index> Indices(Tir::IndicesContext* tree, IndexScope scope) const;
  ir::Box Box(Tir::BoxContext* tree) const;
  // Either list may be null.
  ir::Space Space(Tir::AxesContext* parallel, Tir::AxesContext* reduced) const;

  ir::MeshAxes MeshAxes(Tir::MeshAxesContext* tree) const;
  ir::Sharding Sharding(std::span<Tir::MeshAxesContext* const> dims,
                        Tir::PartialContext* partial) const;
  // A value with no name.
  ir::Value Type(Tir::TypeContext* tree) const;

  // `tree` may be null. A position with no path is in the file `usual`.
  ir::Origin Origin(Tir::OriginContext* tree, const SourceFilePtr& usual);

 private:
  static constexpr int64_t kMaxInteger = int64_t{1} << 61;  // Where an Index saturates.

  int MeshAxis(Tir::NameContext* name) const;
  ir::Dim Dim(Tir::DimContext* tree, IndexScope scope) const;
  ir::Index Product(Tir::ProductContext* tree, IndexScope scope) const;
  ir::Index Factor(Tir::FactorContext* tree, IndexScope scope) const;
  ir::Index Clamped(Tir::ClampedContext* tree, IndexScope scope) const;
  ir::Index Operate(Place sign, const ir::Index& a, const ir::Index& b) const;

  SourceFilePtr file_;
  const ir::Mesh& mesh_;
  absl::flat_hash_map<std::pair<std::string, bool>, SourceFilePtr> origins_;
  absl::flat_hash_map<std::string, ir::Var> symbols_;
  absl::flat_hash_map<std::string, SourceFilePtr> sources_;
};

}  // namespace tdsl::frontend::ir_reader
