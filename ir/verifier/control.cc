// The rules of loops and branches.

#include "ir/verifier/checker.h"

namespace tdsl::ir::verifier {
namespace {

// `values` have the types of the results of `op`.
absl::Status CheckLikeResults(const Checker& checker, const Function& function, const Op& op,
                              std::string_view what, std::span<const ValueId> values) {
  TDSL_REQUIRE(values.size() == op.results.size(), "the number of {}s is {}, not {}", what,
               values.size(), op.results.size());
  for (size_t i = 0; i < values.size(); ++i) {
    ABSL_RETURN_IF_ERROR(checker.Expect(fmt::format("{} {}", what, i), function.type(values[i]),
                                        function.type(op.results[i])));
  }
  return absl::OkStatus();
}

absl::Status CheckCondition(const Checker& checker, const Function& function, ValueId condition) {
  return checker.Expect("the condition", function.type(condition), {DType::kBool});
}

}  // namespace

absl::Status CheckLoop(const Checker& checker, const Function& function, const Op& op) {
  const auto& [counter, trips] = *op.As<Loop>();
  const Block& region = op.regions[0];
  ABSL_RETURN_IF_ERROR(CheckLikeResults(checker, function, op, "operand",
                                        std::span(op.operands).first(op.results.size())));
  ABSL_RETURN_IF_ERROR(CheckLikeResults(checker, function, op, "argument", region.arguments));
  ABSL_RETURN_IF_ERROR(CheckLikeResults(checker, function, op, "yield", region.results));
  if (!counter) {
    TDSL_REQUIRE(!op.results.empty(), "a loop has neither a counter nor a condition");
    return CheckCondition(checker, function, op.operands[0]);
  }
  ABSL_RETURN_IF_ERROR(checker.CheckIndex(trips));
  TDSL_REQUIRE(trips.range().low <= counter->bound, "a counter below {} cannot count {} trips",
               counter->bound, trips.range().low);
  return absl::OkStatus();
}

absl::Status CheckBranch(const Checker& checker, const Function& function, const Op& op) {
  for (const Block& region : op.regions) {
    ABSL_RETURN_IF_ERROR(CheckLikeResults(checker, function, op, "yield", region.results));
  }
  return CheckCondition(checker, function, op.operands[0]);
}

}  // namespace tdsl::ir::verifier
