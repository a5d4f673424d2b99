// ir/bounds.h, ir/regions.h, ir/symbols.h and ir/sizes.h.

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "ir/bounds.h"
#include "ir/printer.h"
#include "ir/regions.h"
#include "ir/sizes.h"
#include "ir/symbols.h"
#include "ir/verifier.h"
#include "test/ir/text.h"

namespace tdsl::ir {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;

TEST(Bounds, FollowExtentsThatDependOnSymbolsAndAxes) {
  const Index size(Var{Var::Kind::kSymbol, 0, 9});
  Space space{{{{size}}}, 1};
  const Index i = space.var(0);
  space.axes.push_back({{i + 1}});
  const Index k = space.var(1);
  EXPECT_TRUE(Lowest(i - k, space) == 0);
  EXPECT_TRUE(Highest(i + k, space) == size * 2 - 2);
  EXPECT_TRUE(IsNeverNegative(size - 1 - k, space));
  EXPECT_FALSE(IsNeverNegative(size - 2 - k, space));

  const auto guards = [&](const Index& index) { return GuardsFor({&index, 1}, {{size}}, space); };
  EXPECT_THAT(guards(i - k), IsEmpty());
  EXPECT_THAT(guards(i - 1), ElementsAre(i - 1));
  EXPECT_THAT(guards(i + 1), ElementsAre(size - 2 - i));
  EXPECT_THAT(guards(Mod(i + 1, size)), ElementsAre(size - 1));
}

constexpr const char* kNested = R"(
  symbol ?S <= 8
  symbol ?i <= 7
  export fn f<?S>(%x: i64[?S], %c: bool, %n: i64) -> (y: i64) {
    %y = for ?i < ?S with (%h = %n) {
      %next = if %c {
        %sum = compute [] { add(%h[], %x[?i]) }
        yield %sum
      } else {
        %ok = check [] "no" { %c[], 0:i64, 0:i64 }
        yield %h
      }
      yield %next
    }
    return %y
  })";

TEST(Regions, ListWhatTheyCaptureAndWhetherTheyMustRun) {
  Module module = ModuleFrom(kNested);
  Function& function = module.functions[0];
  const std::vector<ValueId>& given = function.parameters;
  const Op& loop = function.body.ops[0];
  EXPECT_EQ(OwnOperands(loop), 1);
  EXPECT_THAT(loop.operands, ElementsAre(given[2], given[1], given[0]));
  EXPECT_TRUE(HasEffect(loop));
  std::vector<std::string> names;
  ForEachOp(function.body, [&](Op& op) { names.push_back(function[op.results[0]].name); });
  EXPECT_THAT(names, ElementsAre("y", "next", "sum", "ok"));

  ChangeBlocks(function.body, [&](Block& block) {
    if (block.ops.empty() || block.ops[0].As<Compute>() == nullptr) return;
    block = {.results = {loop.regions[0].arguments[0]}};
  });
  EXPECT_THAT(loop.operands, ElementsAre(given[2], given[1]));
  EXPECT_FALSE(HasEffect(loop));
  EXPECT_EQ(Verify(module), absl::OkStatus());
}

TEST(Symbols, AreFoundAndReplaced) {
  const Module module = ModuleFrom(kNested);
  const Function& function = module.functions[0];
  std::vector<int> found;
  const Op& sum = function.body.ops[0].regions[0].ops[0].regions[0].ops[0];
  ForEachSymbol(function, sum, [&](const Var& var) { found.push_back(var.id); });
  EXPECT_THAT(found, UnorderedElementsAre(0, 1));
  EXPECT_TRUE(AtLargest(Index(module.SymbolVar(0)) * 2 - Index(module.SymbolVar(1))) == 9);

  const Module three = Specialize(module, {{0, 3}});
  EXPECT_EQ(Verify(three), absl::OkStatus());
  EXPECT_THAT(Print(three), HasSubstr("export fn f(\n  %x: i64[3]"));
  EXPECT_THAT(Print(three), HasSubstr("for ?i < 3 with"));
}

absl::StatusOr<SymbolValues> SizesOf(const std::string& ports,
                                     const std::vector<std::vector<int64_t>>& shapes) {
  const Module module =
      ModuleFrom("symbol ?S <= 8 symbol ?T <= 8 export fn f<?S, ?T>(" + ports + ") { return }");
  return InferSizes(module, module.functions[0], shapes);
}

TEST(InferSizes, SolvesExpressionsInAnyOrder) {
  EXPECT_EQ(SizesOf("%x: f32[?S * ?T], %y: f32[2 * ?S + 1]", {{12}, {7}}).value(),
            (SymbolValues{{0, 3}, {1, 4}}));
  EXPECT_EQ(SizesOf("%x: f32[?S // 2, 8 - ?T], %y: f32[?S]", {{2, 8}, {5}}).value(),
            (SymbolValues{{0, 5}, {1, 0}}));
  EXPECT_EQ(SizesOf("%x: f32[?S % 4, ?T * ?T], %y: f32[?S]", {{2, 9}, {6}}).value(),
            (SymbolValues{{0, 6}, {1, 3}}));
}

TEST(InferSizes, NamesWhatIsWrong) {
  const auto error = [](const std::vector<std::vector<int64_t>>& shapes) {
    return std::string(SizesOf("%x: f32[N=2 * ?S], %y: f32[S=?S]", shapes).status().message());
  };
  EXPECT_EQ(error({{18}, {9}}),
            "'x' has type f32[N], but its shape is [18]: S would be 9, past its bound of 8");
  EXPECT_EQ(error({{3}, {1}}),
            "'x' has type f32[N], but its shape is [3], which no value of S gives");
  EXPECT_EQ(error({{4}, {3}}), "'y' has type f32[S], but its shape is [3], and S is 2 (from 'x')");
  EXPECT_EQ(error({{4}, {2}}), "the shapes of the inputs of 'f' do not give the size T");
}

}  // namespace
}  // namespace tdsl::ir
