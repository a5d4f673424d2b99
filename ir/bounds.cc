#include "ir/bounds.h"

#include "absl/algorithm/container.h"

namespace tdsl::ir {
namespace {

// The ways in which a value may move as an axis grows.
enum Moves : uint8_t { kUp = 1, kDown = 2, kEither = kUp | kDown };

int MovesAlong(const Index& index, int axis);

int MovesAlong(const Atom& atom, int axis) {
  if (atom.kind == Atom::Kind::kVar) {
    return atom.var.kind == Var::Kind::kAxis && atom.var.id == axis ? kUp : 0;
  }
  int moves = 0;
  for (const Index& argument : atom.args) moves |= MovesAlong(argument, axis);
  const auto is_natural = [](const Index& factor) { return factor.range().low >= 0; };
  const bool is_monotonic = atom.kind == Atom::Kind::kFloorDiv ? !atom.args[1].UsesAxis(axis)
                            : atom.kind == Atom::Kind::kProduct
                                ? absl::c_all_of(atom.args, is_natural)
                                : atom.kind != Atom::Kind::kMod;
  return moves == 0 || is_monotonic ? moves : kEither;
}

int MovesAlong(const Index& index, int axis) {
  int moves = 0;
  for (const auto& [coefficient, atom] : index.terms()) {
    const int own = MovesAlong(*atom, axis);
    moves |= coefficient < 0 && (own == kUp || own == kDown) ? own ^ kEither : own;
  }
  return moves;
}

// Where an axis has a point, an extent max(e, 0) is e.
Index LastPoint(const Index& extent) {
  const Atom* atom = extent.AsAtom();
  if (atom == nullptr || atom->kind != Atom::Kind::kMax) return extent - 1;
  return (atom->args[1] == 0 ? atom->args[0] : atom->args[0] == 0 ? atom->args[1] : extent) - 1;
}

bool Prove(const Index& index, const Space& space, int& budget);

// Whether every case of `term` has to be proved, so that splitting it loses nothing.
bool NeedsEveryCase(const Term& term) {
  return term.atom->kind == (term.coefficient > 0 ? Atom::Kind::kMin : Atom::Kind::kMax);
}

// Proves `index` by putting a bound on `term` in its place.
bool ProveWithout(const Index& index, const Term& term, const Space& space, int& budget) {
  const Index rest = index - Index(term);
  const int64_t c = term.coefficient;
  const std::vector<Index>& args = term.atom->args;
  const auto holds_with = [&](const Index& value) {
    return Prove(rest + value * c, space, budget);
  };
  switch (term.atom->kind) {
    case Atom::Kind::kMin:
    case Atom::Kind::kMax:
      return NeedsEveryCase(term) ? absl::c_all_of(args, holds_with)
                                  : absl::c_any_of(args, holds_with);
    case Atom::Kind::kMod:
      return c < 0 && holds_with(Max(args[1] - 1, 0));
    case Atom::Kind::kFloorDiv: {
      // With a divisor d above 0, d * (a // d) is in [a - d + 1, a]. A divisor of 0 gives 0.
      const Index& d = args[1];
      const Index scaled = rest * d + (c < 0 ? args[0] : args[0] - d + 1) * c + d - 1;
      return (d.range().low > 0 || holds_with(0)) && Prove(scaled, space, budget);
    }
    default:
      return false;
  }
}

// Ranges alone do not see that min(S, 4) is at most S. `budget` bounds the search.
bool Prove(const Index& index, const Space& space, int& budget) {
  if (index.range().low >= 0) return true;
  const Index lowest = Lowest(index, space);
  const auto [low, high] = lowest.range();
  if (low >= 0 || high < 0 || --budget < 0) return low >= 0;
  const auto works = [&](const Term& term) { return ProveWithout(lowest, term, space, budget); };
  const auto* split = absl::c_find_if(lowest.terms(), NeedsEveryCase);
  return split != lowest.terms().end() ? works(*split) : absl::c_any_of(lowest.terms(), works);
}

}  // namespace

Index Lowest(Index index, const Space& space) {
  for (int axis = space.size() - 1; axis >= 0; --axis) {
    const int moves = MovesAlong(index, axis);
    if (moves != kUp && moves != kDown) continue;
    const Index end = moves == kUp ? Index(0) : LastPoint(space.extent(axis));
    index = index.Substitute([&](const Var& var) {
      return var.kind == Var::Kind::kAxis && var.id == axis ? end : Index(var);
    });
  }
  return index;
}

bool IsNeverNegative(const Index& index, const Space& space) {
  int budget = 12;
  return Prove(index, space, budget);
}

std::vector<Index> GuardsFor(std::span<const Index> indices, const Shape& shape,
                             const Space& space) {
  std::vector<Index> guards;
  for (int d = 0; d < indices.size(); ++d) {
    const Atom* atom = indices[d].AsAtom();
    const bool wraps =
        atom != nullptr && atom->kind == Atom::Kind::kMod && atom->args[1] == shape[d].extent;
    for (const Index& guard : {indices[d], shape[d].extent - 1 - (wraps ? 0 : indices[d])}) {
      if (!IsNeverNegative(guard, space)) guards.push_back(guard);
    }
  }
  return guards;
}

}  // namespace tdsl::ir
