#include "frontend/lower/scalar_forms.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "frontend/limits.h"
#include "frontend/lower/checks.h"
#include "frontend/lower/operands.h"
#include "frontend/lower/sizes.h"

namespace tdsl::frontend {
namespace {

using ir::DType;
using ir::Index;
using ir::NodeId;
using ir::ScalarOp;

constexpr int64_t kLimit = int64_t{1} << kIterationBits;

// An index saturates, and a product of sums multiplies their terms.
bool IsSmall(const Index& form) {
  constexpr int kMostVariables = 8;
  constexpr int64_t kLargest = int64_t{1} << 24;
  int variables = 0;
  form.ForEachVar([&](const ir::Var&) { ++variables; });
  return variables <= kMostVariables && std::abs(form.constant()) < kLargest &&
         std::ranges::all_of(
             form.terms(),
             [](const ir::Term& term) { return std::abs(term.coefficient) < kLargest; });
}

NodeId NodeOfAtom(ir::ComputeBuilder& compute, const ir::Atom& atom) {
  using Kind = ir::Atom::Kind;
  if (atom.kind == Kind::kVar) {
    return compute.Cast(compute.Load(static_cast<ir::ValueId>(atom.var.id), {}), DType::kI64);
  }
  const ScalarOp op = atom.kind == Kind::kMin   ? ScalarOp::kMinimum
                      : atom.kind == Kind::kMax ? ScalarOp::kMaximum
                                                : ScalarOp::kMultiply;
  NodeId result = NodeOf(compute, atom.args[0]);
  for (const Index& argument : std::span(atom.args).subspan(1)) {
    result = compute.Call(op, {result, NodeOf(compute, argument)});
  }
  return result;
}

}  // namespace

std::optional<Index> FormOf(const Emitter& emitter, const Value& value) {
  if (const std::optional<__int128> known = KnownInteger(value)) {
    if (*known <= -kLimit || *known >= kLimit) return std::nullopt;
    return static_cast<int64_t>(*known);
  }
  if (const auto* size = value.As<Size>()) return size->index;
  const auto* tensor = value.As<Tensor>();
  if (tensor == nullptr || tensor->type.rank() > 0 || !IsInteger(tensor->type.dtype)) {
    return std::nullopt;
  }
  if (const auto found = emitter.forms.find(tensor->id); found != emitter.forms.end()) {
    return found->second;
  }
  return Index(ir::Var{ir::Var::Kind::kNode, static_cast<int>(tensor->id), kLimit, -kLimit});
}

std::optional<Index> AsForm(const Site& site, const Operand& operand, std::string_view what) {
  if (KnownInteger(operand.value)) return AsInteger(site, operand, what);
  if (operand.value.Is<Formula>() && IsInteger(operand.value.As<Formula>()->dtype)) {
    const std::optional<Tensor> tensor = AsTensor(site, operand);
    return tensor ? FormOf(site.emitter, *tensor) : std::nullopt;
  }
  if (std::optional<Index> form = FormOf(site.emitter, operand.value)) return form;
  return Mismatch(site, operand, what, "an integer");
}

void RecordForm(Emitter& emitter, const Value& result, ScalarOp op,
                std::span<const Operand> operands) {
  const auto* tensor = result.As<Tensor>();
  // Narrower types wrap too soon for a form to stand for them.
  if (tensor == nullptr || tensor->type.rank() > 0 || !IsSignedInteger(tensor->type.dtype) ||
      SizeOf(tensor->type.dtype) < 4) {
    return;
  }
  const std::optional<Index> a = FormOf(emitter, operands.front().value);
  const std::optional<Index> b = FormOf(emitter, operands.back().value);
  if (!a || !b || !IsSmall(*a) || !IsSmall(*b)) return;
  if (op == ScalarOp::kAdd) emitter.forms[tensor->id] = *a + *b;
  if (op == ScalarOp::kSubtract) emitter.forms[tensor->id] = *a - *b;
  if (op == ScalarOp::kMultiply) emitter.forms[tensor->id] = *a * *b;
  if (op == ScalarOp::kMinimum) emitter.forms[tensor->id] = Min(*a, *b);
  if (op == ScalarOp::kMaximum) emitter.forms[tensor->id] = Max(*a, *b);
  if (op == ScalarOp::kCast &&
      (tensor->type.dtype == DType::kI64 || operands[0].value.Is<Size>())) {
    emitter.forms[tensor->id] = *a;
  }
}

NodeId NodeOf(ir::ComputeBuilder& compute, const Index& form) {
  Index known = form.constant();
  NodeId sum = compute.Number(DType::kI64, 0);
  for (const ir::Term& term : form.terms()) {
    if (!UsesData(Index(term))) {
      known = known + Index(term);
      continue;
    }
    const NodeId atom = NodeOfAtom(compute, *term.atom);
    const NodeId scaled =
        compute.Call(ScalarOp::kMultiply, {atom, compute.Position(DType::kI64, term.coefficient)});
    sum = compute.Call(ScalarOp::kAdd, {sum, scaled});
  }
  return compute.Call(ScalarOp::kAdd, {sum, compute.Position(DType::kI64, known)});
}

Index IndexIn(ir::ComputeBuilder& compute, const Index& form, ir::Range range) {
  return UsesData(form) ? compute.Clamped(NodeOf(compute, form), range) : form;
}

void CheckAtMost(const Site& site, const Index& form, int64_t most, std::string message) {
  if (form.bound() <= most) return;
  ir::ComputeBuilder compute = site.NewCompute();
  const NodeId value = NodeOf(compute, form);
  const NodeId limit = compute.Position(DType::kI64, most);
  CheckAtRunTime(site, compute, compute.Call(ScalarOp::kLessEqual, {value, limit}), value, limit,
                 std::move(message));
}

Index DefineSize(const Site& site, const Index& form, int64_t most) {
  if (!UsesData(form)) return AtLeastZero(form);
  if (most <= 0) return 0;
  ir::ComputeBuilder compute = site.NewCompute();
  const NodeId size = compute.Position(DType::kI64, IndexIn(compute, form, {0, most}));
  const ir::ValueId value = AddOnce(site, compute.Build({&size, 1}), {DType::kI64});
  for (const ir::Op& op : site.emitter.function.body.ops) {
    const auto* define = op.As<ir::Define>();
    if (define != nullptr && op.operands[0] == value) return Index(define->symbol);
  }
  const ir::Var symbol = site.session().module.AddSymbol({"", most + 1});
  site.builder().Add({ir::Define{symbol}, {value}}, std::vector<ir::TensorType>());
  return Index(symbol);
}

std::optional<Index> AsRunTimeSize(const Site& site, const Operand& operand, int64_t most) {
  const std::optional<Index> form = AsForm(site, operand, "a count");
  if (!form) return std::nullopt;
  if (UsesData(*form)) CheckAtMost(site, *form, most, "the count {0} is past the limit of {1}");
  return DefineSize(site, *form, most);
}

}  // namespace tdsl::frontend
