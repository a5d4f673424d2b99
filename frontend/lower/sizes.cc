#include "frontend/lower/sizes.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_replace.h"
#include "fmt/format.h"
#include "frontend/limits.h"
#include "frontend/lower/checks.h"
#include "frontend/lower/moves.h"
#include "frontend/lower/operands.h"
#include "ir/regions.h"
#include "ir/symbols.h"

namespace tdsl::frontend {
namespace {

using ir::Index;
using ir::Var;

// The symbols that an entry point and the functions that it calls use.
std::set<int> SymbolsUsed(const ir::Module& module, const ir::Function& entry) {
  std::set<int> used;
  auto note = [&](const Var& var) {
    if (var.kind == Var::Kind::kSymbol) used.insert(var.id);
  };
  absl::flat_hash_set<std::string_view> called;
  auto search = [&](const ir::Function& function) {
    for (ir::ValueId parameter : function.parameters) {
      for (const ir::Dim& dim : function.type(parameter).shape) dim.extent.ForEachVar(note);
    }
    ir::ForEachOp(function.body, [&](const ir::Op& op) {
      ir::ForEachSymbol(function, op, note);
      if (const auto* call = op.As<ir::Call>()) called.insert(call->callee);
    });
  };
  search(entry);
  for (auto callee = module.functions.rbegin(); callee != module.functions.rend(); ++callee) {
    if (called.contains(callee->name)) search(*callee);
  }
  return used;
}

// Whether some input has a dimension such as S or 2 * S + 1.
bool IsDetermined(const ir::Function& entry, const Var& symbol) {
  return absl::c_any_of(entry.inputs, [&](const ir::Port& input) {
    return absl::c_any_of(input.type.shape, [&](const ir::Dim& dim) {
      const Index::Terms& terms = dim.extent.terms();
      return terms.size() == 1 && terms[0].coefficient > 0 &&
             Index(ir::Term{1, terms[0].atom}).AsVar() == symbol;
    });
  });
}

}  // namespace

Value DeclareDim(Session& session, const std::string& name, const Operand& bound) {
  Emitter unused(session);
  const Site site{unused, bound.location};
  const std::optional<int64_t> most = AsInteger(site, bound, "the bound of a 'dim'");
  if (!most) return Poison{};
  if (*most < 1 || *most >= int64_t{1} << kElementBits) {
    return site.Error(fmt::format("the bound of '{}' must be at least 1 and under 2^{}, but is {}",
                                  name, kElementBits, *most));
  }
  const Var symbol = session.module.AddSymbol({name, *most + 1});
  session.dims.insert(symbol.id);
  return Size{Index(symbol), name};
}

Var NewCounter(Session& session, const std::string& name, const Index& trips) {
  const Var counter = session.module.AddSymbol({name, std::max<int64_t>(trips.bound(), 1)});
  session.trips[counter.id] = trips;
  return counter;
}

void ListSizes(Session& session, const syntax::Identifier& name, ir::Function& entry) {
  if (session.dims.empty()) return;
  for (int id : SymbolsUsed(session.module, entry)) {
    if (!session.dims.contains(id)) continue;
    entry.sizes.push_back(id);
    if (IsDetermined(entry, session.module.SymbolVar(id))) continue;
    session.Error(name.location,
                  fmt::format("'{0}' uses the run-time size '{1}', but no argument gives it; one "
                              "needs a dimension of size {1}",
                              name.text, session.module.symbols[id].name));
  }
}

std::string SizeText(const Session& session, const Index& size) {
  return Spell(size, [&](const Var& var) {
    if (var.kind == Var::Kind::kDevice) {
      return fmt::format("axis_index({})", session.module.mesh.axes[var.id].name);
    }
    const bool named =
        var.kind == Var::Kind::kSymbol && !session.module.symbols[var.id].name.empty();
    return named ? session.module.symbols[var.id].name : "(a run-time size)";
  });
}

std::string Differ(const Session& session, const std::pair<Index, Index>& sizes) {
  return fmt::format("{} and {} differ", SizeText(session, sizes.first),
                     SizeText(session, sizes.second));
}

ir::Dim NamedDim(const Session& session, const Index& extent) {
  const std::optional<Var> var = extent.AsVar();
  const bool is_symbol = var && var->kind == Var::Kind::kSymbol;
  return {extent, is_symbol ? session.module.symbols[var->id].name : ""};
}

ir::Dim JointDim(const ir::Dim& a, const ir::Dim& b) {
  return (a == b ? a.name.empty() : b.extent.IsConstant()) ? b : a;
}

Index AtLeastZero(const Index& size) {
  // max(max(a, 0) - 1, 0) is max(a - 1, 0), so x[1:][1:] is as long as x[2:].
  const Index unshifted = size - size.constant();
  const ir::Atom* atom = unshifted.AsAtom();
  if (atom != nullptr && atom->kind == ir::Atom::Kind::kMax && atom->args[1] == 0 &&
      size.constant() <= 0) {
    return Max(atom->args[0] + size.constant(), 0);
  }
  return Max(size, 0);
}

bool MayBeEqual(const Index& a, const Index& b) {
  const auto [low, high] = (a - b).range();
  return low <= 0 && high >= 0;
}

void RequireEqual(const Site& site, const Index& a, const Index& b, std::string_view what) {
  if (a == b) return;
  // A brace in `what` must not read as a place for a number.
  const std::string subject = absl::StrReplaceAll(what, {{"{", "("}, {"}", ")"}});
  CheckSizes(site, {{a - b, b - a}}, a, b, subject + ": {0} and {1} differ");
}

Tensor RequireShape(const Site& site, const Tensor& tensor, const ir::Shape& shape,
                    std::string_view what) {
  if (tensor.type.shape == shape) return tensor;
  for (int d = 0; d < tensor.type.rank(); ++d) {
    RequireEqual(site, shape[d].extent, tensor.type.shape[d].extent, what);
  }
  return Resize(site, tensor, {tensor.type.dtype, shape});
}

}  // namespace tdsl::frontend
