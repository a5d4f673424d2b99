// Built-ins with which a function looks at its arguments at compile time.

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "frontend/limits.h"
#include "frontend/lower/builtins.h"
#include "frontend/lower/operands.h"

namespace tdsl::frontend {
namespace {

// The items of a tuple, a list or a range. Anything else is the only item.
Value List(const Site& site, Arguments args) {
  const auto* tuple = args[0].value.As<Tuple>();
  if (tuple == nullptr) return Pack(site, Tuple::Kind::kList, {args[0].value});
  if (tuple->kind != Tuple::Kind::kRange) return Pack(site, Tuple::Kind::kList, tuple->items());
  const auto bound = [&](int i) {
    return AsInteger(site, {tuple->items()[i], args[0].location}, "a bound of a range in 'list'");
  };
  const std::optional<int64_t> begin = bound(0);
  const std::optional<int64_t> end = bound(1);
  if (!begin || !end) return Poison{};
  std::vector<Value> items;
  // Pack reports the one too many.
  for (int64_t i = *begin; i < *end && items.size() <= kMaxTupleItems; ++i) {
    items.emplace_back(Integer{i});
  }
  return Pack(site, Tuple::Kind::kList, std::move(items));
}

Value Require(const Site& site, Arguments args) {
  const std::optional<bool> holds = KnownBool(args[0].value);
  const auto* message = args[1].value.As<std::string>();
  if (!holds) Mismatch(site, args[0], "the condition", "a bool that is known at compile time");
  if (message == nullptr) Mismatch(site, args[1], "the message", "a string");
  if (!holds || message == nullptr) return Poison{};
  return *holds ? Value(None{}) : site.Error(*message);
}

}  // namespace

void AddCompileTime(BuiltinTable& table) {
  table["list"] = {{"items"}, 1, List};
  table["require"] = {{"condition", "message"}, 2, Require};
}

}  // namespace tdsl::frontend
