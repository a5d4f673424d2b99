#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "frontend/lower/session.h"

namespace tdsl::frontend {

// An item of a subscript, evaluated. A part that was left out is None.
struct Selector {
  syntax::Subscript::Item::Kind kind;
  ir::Location location;
  Operand begin;  // Or the index.
  Operand end;
  Operand step;
};

// `base[selectors]`: part of a tuple or a tensor, or in index notation one element.
Value Subscript(const Site& site, const Operand& base, std::span<const Selector> selectors);

// `base[selectors] ?? otherwise`.
Value SubscriptOr(const Site& site, const Operand& base, std::span<const Selector> selectors,
                  absl::FunctionRef<Operand()> otherwise);

// The new base after `base[selectors] op value`, where `op` is "=", "+=", "?=" and so on.
Value UpdateSubscript(const Site& site, const Operand& base, std::span<const Selector> selectors,
                      std::string_view op, const Operand& value);

// Selectors for a built-in to pass: `index`, `begin:end`, and one of those at `axis`.
Selector At(const Operand& index);
Selector Between(const Site& site, Value begin, Value end);
std::vector<Selector> Along(const Site& site, int axis, Selector selector);

template <typename T>
bool AnyPartIs(std::span<const Selector> selectors) {
  return std::ranges::any_of(selectors, [](const Selector& s) {
    return s.begin.value.Is<T>() || s.end.value.Is<T>() || s.step.value.Is<T>();
  });
}

}  // namespace tdsl::frontend
