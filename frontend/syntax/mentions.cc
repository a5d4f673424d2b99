// Finds the names that a piece of code uses.

#include <algorithm>

#include "absl/functional/overload.h"
#include "frontend/syntax/tree.h"

namespace tdsl::frontend::syntax {
namespace {

void Insert(std::vector<Identifier>& names, Identifier name) {
  if (std::ranges::find(names, name.text, &Identifier::text) == names.end()) {
    names.push_back(std::move(name));
  }
}

// The names at the roots of `x`, `x.f[i]` or `(x, y)`.
void InsertRoots(std::vector<Identifier>& names, const Expr& target) {
  if (const auto* name = target.As<Name>()) {
    Insert(names, {name->text, target.location});
  } else if (const auto* subscript = target.As<Subscript>()) {
    InsertRoots(names, *subscript->base);
  } else if (const auto* member = target.As<Member>()) {
    InsertRoots(names, *member->base);
  } else if (const auto* sequence = target.As<Sequence>()) {
    for (const Expr& item : sequence->items) InsertRoots(names, item);
  }
}

void AddDimension(Mentions& mentions, const Dimension& dimension) {
  if (dimension.size) mentions.Add(*dimension.size);
  if (!dimension.placement) return;
  for (const Identifier& axis : dimension.placement->axes) {
    Insert(mentions.all, axis);
    Insert(mentions.placed, axis);
  }
}

}  // namespace

void Mentions::Add(const Block& block) {
  auto add = [this](const auto& pointer) {
    if (pointer) Add(*pointer);
  };
  const auto visit = absl::Overload{
      [&](const Bind& bind) {
        for (const Binder& binder : bind.binders) add(binder.range);
        add(bind.type);
        Add(bind.value);
      },
      [&](const Assign& assign) {
        InsertRoots(assigned, assign.target);
        Add(assign.target);
        Add(assign.value);
      },
      [&](const Return& leave) { add(leave.value); },
      [&](const If& choice) {
        for (const If::Branch& branch : choice.branches) {
          add(branch.condition);
          Add(branch.body);
        }
      },
      [&](const For& loop) {
        Add(loop.range);
        Add(loop.body);
      },
      [&](const While& loop) {
        Add(loop.condition);
        Add(loop.body);
      },
      [&](const Expr& expr) { Add(expr); },
  };
  for (const Statement& statement : block) std::visit(visit, statement.kind);
}

void Mentions::Add(const Expr& expr) {
  if (const auto* name = expr.As<Name>()) {
    Insert(all, {name->text, expr.location});
  } else if (const auto* closure = expr.As<Closure>()) {
    for (const Identifier& inner : closure->function->mentions) Insert(all, inner);
  } else if (const auto* call = expr.As<Call>()) {
    for (const Call::Argument& argument : call->arguments) {
      if (argument.inout) InsertRoots(assigned, *argument.value);
    }
  }
  ForEachChild(expr, [this](const Expr& child) { Add(child); });
}

void Mentions::Add(const Type& type) {
  if (const auto* named = type.As<NamedType>()) {
    Add(*named->name);
    for (const Expr& argument : named->arguments) {
      Add(argument);
      InsertRoots(placed, argument);
    }
    for (const Dimension& dimension : named->shape) AddDimension(*this, dimension);
  } else if (const auto* array = type.As<ArrayType>()) {
    Add(*array->element);
    AddDimension(*this, array->count);
  } else {
    for (const Field& member : type.As<TupleType>()->members) Add(*member.type);
  }
}

}  // namespace tdsl::frontend::syntax
