#include "frontend/lower/indexing/pieces.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "frontend/lower/checks.h"

namespace tdsl::frontend {
namespace {

using ir::Index;
using ir::NodeId;

// A piece for each turn, if `index` makes at most three.
std::optional<Pieces> Turns(const Session& session, const Index& index, const Index& size,
                            const ir::Space& space) {
  auto holds = [&](const Index& guard) { return Follows(session, guard, {{size - 1}}, space); };
  int first = 1;
  while (first >= -1 && !holds(index - first * size)) --first;
  if (first < -1) return std::nullopt;
  Pieces pieces;
  for (int turn = first; turn < first + 3; ++turn) {
    const Index shifted = index - turn * size;
    pieces.push_back({shifted, {shifted, size - 1 - shifted}});
    std::erase_if(pieces.back().guards, holds);
    if (holds(size - 1 - shifted)) return pieces;
  }
  return std::nullopt;
}

NodeId Choose(ir::ComputeBuilder& compute, ir::ValueId value, std::span<const Pieces> subscripts,
              const ir::Read& chosen) {
  if (subscripts.empty()) return compute.Load(value, chosen.indices, chosen.guards);
  std::optional<NodeId> rest;
  for (auto piece = subscripts[0].rbegin(); piece != subscripts[0].rend(); ++piece) {
    ir::Read read = chosen;
    read.indices.push_back(piece->index);
    read.guards.insert(read.guards.end(), piece->guards.begin(), piece->guards.end());
    const NodeId element = Choose(compute, value, subscripts.subspan(1), read);
    rest = rest ? compute.Call(ir::ScalarOp::kWhere,
                               {compute.Satisfied(piece->guards), element, *rest})
                : element;
  }
  return rest.value_or(0);
}

}  // namespace

Pieces Wrap(const Session& session, const Index& index, const Index& size, const ir::Space& space) {
  Index moving;
  bool is_affine = true;
  for (const ir::Term& term : index.terms()) {
    if (!Index(term).Uses(ir::Var::Kind::kAxis)) continue;
    is_affine &= term.atom->kind == ir::Atom::Kind::kVar;
    moving = moving + Index(term);
  }
  if (is_affine && moving != 0) {
    for (const Index& form : {index, moving + Mod(index - moving, size)}) {
      if (std::optional<Pieces> pieces = Turns(session, form, size, space)) return *pieces;
    }
  }
  return {{Mod(index, size)}};
}

NodeId LoadPieces(ir::ComputeBuilder& compute, ir::ValueId value,
                  std::span<const Pieces> subscripts, std::vector<Index> guards) {
  return Choose(compute, value, subscripts, {.guards = std::move(guards)});
}

Value Remap(const Site& site, Tensor x, const ir::Shape& shape, std::span<const int> dims,
            absl::FunctionRef<Pieces(ir::ComputeBuilder&, int)> plan) {
  if (!site.Check(shape)) return Poison{};
  while (!dims.empty()) {
    const std::span<const int> group = dims.first(std::min<size_t>(dims.size(), kMostPiecewise));
    dims = dims.subspan(group.size());
    ir::Shape next = x.type.shape;
    for (int d : group) next[d] = shape[d];
    ir::ComputeBuilder compute = site.NewCompute(next);
    std::vector<Pieces> subscripts;
    subscripts.reserve(next.size());
    for (int d = 0; d < next.size(); ++d) {
      subscripts.push_back(absl::c_linear_search(group, d) ? plan(compute, d)
                                                           : Pieces{{compute.space().var(d)}});
    }
    const bool is_empty = x.type.MaxElements() == 0 ||
                          absl::c_any_of(subscripts, [](const Pieces& p) { return p.empty(); });
    const NodeId element =
        is_empty ? compute.Number(x.type.dtype, 0) : LoadPieces(compute, x.id, subscripts);
    x = site.Wrap(site.builder().Map(compute, element));
  }
  return x;
}

}  // namespace tdsl::frontend
