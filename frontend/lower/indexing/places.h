#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "frontend/lower/frame.h"
#include "frontend/lower/indexing/subscripts.h"

// What can be assigned to or passed `inout`: a variable, or a part such as `s.cache[l][:n]`.
namespace tdsl::frontend {

struct Place {
  struct Step {
    ir::Location location;
    const syntax::Identifier* field;  // Null for a subscript.
    std::vector<Selector> selectors;
  };
  Binding* variable;
  const syntax::Expr* root;
  const syntax::Expr* whole;
  std::vector<Step> steps;

  Operand base() const { return {variable->value, root->location, root, variable->declared}; }
};

// Evaluates the subscripts, once for every later use of the place.
std::optional<Place> EvaluatePlace(Frame& frame, const syntax::Expr& expr);

Operand Follow(const Site& site, const Operand& base, const Place::Step& step);
Operand Read(const Site& site, const Place& place);

// `base` after its part at `steps` is assigned to with `op`: "=", "+=" and so on.
Value Updated(const Site& site, const Operand& base, std::span<const Place::Step> steps,
              std::string_view op, const Operand& value);
void Write(const Site& site, const Place& place, std::string_view op, const Operand& value);

// Reports two places that overlap, or checks at run time that they do not.
bool RequireDisjoint(const Site& site, const Place& a, const Place& b);

}  // namespace tdsl::frontend
