#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "ir/interpreter/local_op.h"
#include "ir/interpreter/op_facts.h"
#include "ir/interpreter/place.h"
#include "ir/module.h"

namespace tdsl::ir::interpreter {

// What all the calls of one run share.
struct Machine {
  const Module& module;
  ModuleFacts facts;
  std::vector<Place> places;  // By rank.
};

// Some values, as each device holds them: by rank, then by value.
using Holdings = std::vector<TensorRefs>;

// Runs `function` on all devices in lockstep.
absl::StatusOr<Holdings> RunFunction(Machine& machine, const Function& function,
                                     Holdings arguments);

}  // namespace tdsl::ir::interpreter
