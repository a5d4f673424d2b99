#pragma once

#include <span>

#include "frontend/lower/indexing/subscripts.h"
#include "frontend/lower/session.h"

// Lists whose index is known only at run time, and arrays that are spread over the mesh.
namespace tdsl::frontend {

// `base[selectors]`, for any base.
Value Select(const Site& site, const Operand& base, std::span<const Selector> selectors);
Value SelectAt(const Site& site, const Operand& base, Value position);

// Whether `selectors` is one index that is not known at compile time.
bool IsRunTimeIndex(std::span<const Selector> selectors);

// One value like each of `items`, whose tensors have a new dimension at `axis`.
Value StackItems(const Site& site, std::span<const Value> items, int axis = 0);

// A list as a Spread, for a run-time `index`. It refuses where unrolling a loop would do better.
Value SpreadFor(const Site& site, const Operand& list, const Operand& index);

// The items of a Spread, as a list.
Value Unstack(const Site& site, const Spread& spread);

}  // namespace tdsl::frontend
