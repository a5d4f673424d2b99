#pragma once

#include <span>
#include <utility>

#include "absl/functional/function_ref.h"
#include "frontend/ir_reader/part_reader.h"
#include "ir/body.h"
#include "ir/op.h"

namespace tdsl::frontend::ir_reader {

// The position among a compute's operands, and the element type, of the value at a place.
using OperandFinder = absl::FunctionRef<std::pair<int, ir::DType>(Place)>;

// The body as it is written: nothing is folded, so that the passes that fold can be tested.
ir::Body ReadBody(const PartReader& parts, Tir::BodyContext* tree, const ir::Space& space,
                  OperandFinder find_operand);

// `types` has the type of each part of the tuple.
ir::Combiner ReadCombiner(const PartReader& parts, Tir::CombinerContext* tree,
                          std::span<const ir::DType> types);

}  // namespace tdsl::frontend::ir_reader
