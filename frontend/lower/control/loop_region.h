#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "frontend/lower/frame.h"

// Lowering the body of a loop once, as the region of an ir::Loop.
namespace tdsl::frontend {

struct LoopPlan {
  ir::Location location;
  const syntax::Block* syntax;
  std::vector<Binding*> variables;  // All that a trip may assign to.
  // Without trips, it runs while the first variable is true.
  std::optional<ir::Index> trips;
  std::string counter_name;
  absl::FunctionRef<void(const ir::Index& trip)> run_trip;
};

enum class Rolled : uint8_t {
  kDone,
  kSomeKnown,    // Done, but unrolling would know some variable or branch at compile time.
  kAllKnown,     // Done, but unrolling would know every variable that changes.
  kTypesChange,  // An error, which may not recur after the first trip.
  kFailed,       // Any other error.
};

Rolled RollLoop(Frame& frame, const LoopPlan& plan);

}  // namespace tdsl::frontend
