#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "ir/op.h"
#include "ir/spelling.h"

// The text of scalar code. It starts in the middle of a line, which has `indent`.
namespace tdsl::ir {

// "{ add(%x[i], 1:f32) }"
std::string BodyText(const Body& body, VarNames names,
                     absl::FunctionRef<std::string(int)> operand_name, std::string_view indent);

// "with |a0, b0| { add(a0, b0) } identity { 0:f32 }"
std::string CombinerText(const Combiner& combiner, std::string_view indent);

}  // namespace tdsl::ir
