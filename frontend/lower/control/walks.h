#pragma once

#include <optional>

#include "frontend/lower/session.h"

// What a `for` loop can run over: a range, a list, an array, a tensor's rows, `zip`, `enumerate`.
namespace tdsl::frontend {

std::optional<ir::Index> TripsOver(const Site& site, const Operand& source);

// The item of trip `trip`, for a source that TripsOver has accepted.
Value ItemOf(const Site& site, const Operand& source, const ir::Index& trip);

}  // namespace tdsl::frontend
