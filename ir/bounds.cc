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
  return index.range().low >= 0 || Lowest(index, space).range().low >= 0;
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
