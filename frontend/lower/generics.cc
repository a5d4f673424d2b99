#include "frontend/lower/generics.h"

#include <algorithm>
#include <utility>

#include "fmt/format.h"
#include "frontend/lower/operands.h"

namespace tdsl::frontend {
namespace {

struct Inference {
  // Reports an argument of the wrong structure, which would leave names unbound.
  bool Match(const syntax::Field& parameter, const syntax::Type& type, const Operand& argument) {
    auto refuse = [&](const std::string& expected) {
      frame.session().Error(argument.location,
                            fmt::format("argument '{}' should be {}, but is {}",
                                        parameter.name.text, expected, Describe(argument.value)),
                            {{type.location, "its type is declared here"}});
      return false;
    };
    if (const auto* tuple = type.As<syntax::TupleType>()) {
      const std::vector<Operand> items = Items(argument);
      if (items.size() != tuple->members.size()) {
        return refuse(fmt::format("a tuple of {}", tuple->members.size()));
      }
      return std::ranges::equal(tuple->members, items,
                                [&](const auto& member, const Operand& item) {
                                  return Match(parameter, *member.type, item);
                                });
    }
    const auto* named = type.As<syntax::NamedType>();
    if (named == nullptr) return true;
    const ir::Shape& shape = ShapeOf(argument.value);
    const int64_t sizes =
        std::ranges::count_if(named->shape, [](auto& d) { return d.size != nullptr; });
    const bool open = sizes < named->shape.size();
    const std::optional<ir::DType> dtype = DTypeOf(argument.value);
    if (!dtype || shape.size() < sizes || (!open && shape.size() > sizes)) {
      if (sizes == 0) return refuse(open ? "a tensor" : "a scalar");
      return refuse(
          fmt::format("a tensor with {}{}", open ? "at least " : "", Count(sizes, "dimension")));
    }
    if (use_weak || !IsWeak(argument.value)) Offer(*named->name, *dtype);
    int64_t d = 0;
    int64_t covered_by_ellipsis = std::ssize(shape) - sizes;
    for (const syntax::Dimension& dimension : named->shape) {
      if (dimension.size) {
        Offer(*dimension.size, SizeValue(shape[d++]));
      } else {
        d += std::exchange(covered_by_ellipsis, 0);
      }
    }
    return true;
  }

  void Offer(const syntax::Expr& expr, Value value) {
    const auto* name = expr.As<syntax::Name>();
    if (name == nullptr || frame.FindLocal(name->text) != nullptr) return;
    const auto generic =
        std::ranges::find(function.generics, name->text, &syntax::Identifier::text);
    if (generic == function.generics.end()) return;
    auto* size = std::get_if<Integer>(&value.kind);
    if (size != nullptr && size->name.empty()) size->name = name->text;
    frame.Bind(*generic, std::move(value));
  }

  Frame& frame;
  const syntax::Function& function;
  bool use_weak;
};

}  // namespace

bool InferGenerics(Frame& frame, const Site& call, const syntax::Function& function,
                   std::span<const std::optional<Operand>> arguments) {
  if (function.generics.empty()) return true;
  for (const bool use_weak : {false, true}) {
    Inference inference{frame, function, use_weak};
    bool matched = true;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const syntax::Field& parameter = function.parameters[i];
      const std::optional<Operand>& argument = arguments[i];
      if (parameter.type && argument)
        matched &= inference.Match(parameter, *parameter.type, *argument);
    }
    if (!matched) return false;
  }
  for (const syntax::Identifier& generic : function.generics) {
    if (frame.FindLocal(generic.text) != nullptr) continue;
    call.Error(fmt::format("cannot infer '{}' from the arguments of '{}'", generic.text,
                           function.name.text),
               {{generic.location, "it must stand alone in a parameter's type"}});
    return false;
  }
  return true;
}

}  // namespace tdsl::frontend
