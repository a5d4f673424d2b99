#include "backend/kernel/scope.h"

#include <limits>

#include "absl/strings/ascii.h"
#include "backend/kernel/lanes.h"
#include "fmt/format.h"

namespace tdsl::backend {
namespace {

using cuda::Expr;
using ir::Index;

bool NeedsWide(const Index& value) {
  const auto [low, high] = value.range();
  return low < std::numeric_limits<int>::min() || high >= std::numeric_limits<int>::max();
}

}  // namespace

Scope::Scope(const ir::Function& function, const ir::Op& fusion, const ir::Mesh& mesh,
             const Plan& plan)
    : fusion_(fusion), mesh_(mesh), plan_(plan), next_id_(plan.space.size()) {
  for (const Plan::Tensor& tensor : plan.tensors) {
    const std::string& name = function[tensor.value].name;
    if (tensor.written) {
      tensors_.push_back(Claim(name.empty() || plan.stores.size() == 1 ? "out" : name + "_out"));
    } else {
      tensors_.push_back(Claim(name.empty() ? "in" : name));
    }
  }
}

Index Scope::Variable(std::string_view wish, int64_t bound) {
  const Index variable = Index::Axis(next_id_, bound);
  variables_.emplace(next_id_++, cuda::Integer{cuda::Name(Claim(wish)), NeedsWide(variable)});
  return variable;
}

Index Scope::Named(std::string_view wish, const Index& value) {
  if (!value.IsConstant()) return value;
  const Index variable = Variable(wish, value.constant() + 1);
  const cuda::Integer& name = variables_.at(*variable.AsAxis());
  unused_constants_.emplace(
      *variable.AsAxis(), cuda::Declare(fmt::format("constexpr {}", name.type()), name.expr.text(),
                                        cuda::Int(value.constant())));
  return variable;
}

Index Scope::OuterCounter(std::string_view wish, int64_t bound) {
  const ir::Space& space = plan_.space;
  if (space.parallel == 1 && !space.axes[0].name.empty()) wish = space.axes[0].name;
  return outer_counter_ = Variable(wish, bound);
}

cuda::Integer Scope::Axis(int axis) {
  if (auto constant = unused_constants_.extract(axis)) constants_.push_back(constant.mapped());
  if (const auto found = variables_.find(axis); found != variables_.end()) return found->second;
  const ir::Space& space = plan_.space;
  cuda::Integer digit = Integer(outer_counter_);
  if (space.parallel == 1) return digit;

  // No extent is 0 where a thread gets this far.
  if (axis + 1 < space.parallel) {
    digit.expr = digit.expr / Spell(Run(space, axis + 1, space.parallel).Length());
  }
  if (axis > 0) digit.expr = digit.expr % Spell(space.extent(axis));
  digit.wide = NeedsWide(space.var(axis));

  const auto& [dim, user_name, split] = space.axes[axis];
  std::string name = user_name.empty() ? absl::AsciiStrToLower(dim.name) : user_name;
  if (name.empty())
    name = space.parallel > 2 ? fmt::format("i{}", axis) : axis == 0 ? "outer" : "inner";
  name = Claim(name);
  axes_.emplace(axis, cuda::Declare(fmt::format("const {}", digit.type()), name, digit.expr));
  digit.expr = cuda::Name(name);
  return variables_.emplace(axis, digit).first->second;
}

std::string Scope::ParameterName(const Index& value) const {
  if (const std::optional<ir::Var> var = value.AsVar()) return mesh_.axes[var->id].name + "_rank";
  for (const ir::Axis& axis : fusion_.As<ir::Fusion>()->space.axes) {
    if (axis.dim.extent == value) return axis.name.empty() ? "extent" : axis.name + "_extent";
  }
  return "shard_bound";
}

cuda::Integer Scope::Parameter(const Index& value) {
  for (const auto& [known, name] : parameters_) {
    if (known == value) return name;
  }
  const cuda::Integer name{cuda::Name(Claim(ParameterName(value))), NeedsWide(value)};
  return parameters_.emplace_back(value, name).second;
}

cuda::Integer Scope::Integer(const Index& index) {
  Index shorter = index;
  if (const auto linear = Run::Outer(plan_.space).AsLinear(index)) {
    shorter = linear->stride * outer_counter_ + linear->rest;
  }
  return cuda::IndexExpr(shorter, [&](const ir::Atom& atom) -> std::optional<cuda::Integer> {
    if (atom.kind == ir::Atom::Kind::kVar && atom.var.kind == ir::Var::Kind::kAxis) {
      return Axis(atom.var.id);
    }
    const Index value(ir::Term{1, std::make_shared<ir::Atom>(atom)});
    if (atom.kind == ir::Atom::Kind::kProduct || value.Uses(ir::Var::Kind::kAxis))
      return std::nullopt;
    return Parameter(value);
  });
}

Expr Scope::SpellAs(const Index& index, ir::DType dtype) {
  const auto [expr, wide] = Integer(index);
  return wide == (dtype == ir::DType::kI64) ? expr : cuda::Call(cuda::TypeName(dtype), {expr});
}

Expr Scope::Pointer(const Plan::Access& access) {
  Expr base = cuda::Name(tensors_[access.tensor]);
  if (access.address == 0) return base;
  // x + a + b, not x + (a + b).
  std::vector<Expr> terms;
  Expr first = Spell(access.address);
  while (first.kind() == Expr::Kind::kBinary && first.text() == "+") {
    terms.push_back(first.operands()[1]);
    first = Expr(first.operands()[0]);
  }
  Expr pointer = base + first;
  for (auto term = terms.rbegin(); term != terms.rend(); ++term) pointer = pointer + *term;
  return pointer;
}

Expr Scope::Element(const Plan::Access& access) {
  return cuda::Subscript(cuda::Name(tensors_[access.tensor]), Spell(access.address));
}

void Scope::Finish(const cuda::Block& start, const cuda::Block& rest, Kernel& kernel) const {
  cuda::Function& definition = kernel.definition;
  for (int i = 0; i < tensors_.size(); ++i) {
    const auto& [value, dtype, written] = plan_.tensors[i];
    definition.parameters.push_back(
        {fmt::format("{}{}* __restrict__", written ? "" : "const ", cuda::TypeName(dtype)),
         tensors_[i]});
    kernel.arguments.emplace_back(value);
  }
  for (const auto& [value, name] : parameters_) {
    definition.parameters.push_back({std::string(name.type()), name.expr.text()});
    kernel.arguments.emplace_back(value);
  }
  cuda::Block& body = definition.body = constants_;
  body.insert(body.end(), start.begin(), start.end());
  for (const auto& [axis, declaration] : axes_) body.push_back(declaration);
  body.push_back(cuda::Blank());
  body.insert(body.end(), rest.begin(), rest.end());
}

}  // namespace tdsl::backend
