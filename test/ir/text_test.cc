// What lit files cannot reach: modules that no text gives, and texts too large to keep.

#include "test/ir/text.h"

#include <array>
#include <random>

#include "fmt/format.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "ir/printer.h"
#include "ir/verifier.h"

namespace tdsl::ir {
namespace {

using ::testing::HasSubstr;

constexpr const char* kSample = R"(
  mesh a = 2
  fn f(%x: f32[4]) {
    %y = compute [i: 4, j: 2] { add(%x[i], 1:f32) } loc("f.tdsl" 7:1+1)
    %z = reshape %y -> f32[8]
    return %z
  })";

// `spoil` is given the sample's function, and its first op.
std::string ErrorAfter(absl::FunctionRef<void(Function&, Op&, Compute&)> spoil) {
  Module module = ModuleFrom(kSample);
  Op& op = module.functions[0].body.ops[0];
  spoil(module.functions[0], op, *op.As<Compute>());
  return std::string(Verify(module).message());
}

#define EXPECT_VIOLATION(statement, message)                                       \
  EXPECT_THAT(ErrorAfter([]([[maybe_unused]] Function& f, [[maybe_unused]] Op& op, \
                            [[maybe_unused]] Compute& compute) { statement; }),    \
              HasSubstr(message))

Read& ReadIn(Compute& compute) { return std::get<Read>(compute.body.nodes[0].what); }

TEST(Verify, FindsBrokenDefinitions) {
  EXPECT_VIOLATION(op.operands[0] = op.results[0],
                   "in 'f', op 0 ('y') from f.tdsl:7: operand 0 is not defined before its use");
  EXPECT_VIOLATION(op.results[0] = op.operands[0], "value 0 is defined twice");
  EXPECT_VIOLATION(op.results[0] = ValueId{-1}, "there is no value -1");
  EXPECT_VIOLATION(f.body.results[0] = f.AddValue({}), "in 'f': result 0 is not defined");
  EXPECT_VIOLATION(op.regions.emplace_back(), "the number of regions is 1, not 0");
  EXPECT_VIOLATION(op.kind = Fusion{}, "the number of regions is 0, not 1");
  EXPECT_VIOLATION(op.kind = Call{"f"}, "no earlier function is called 'f'");
}

TEST(Verify, FindsBrokenBodies) {
  EXPECT_VIOLATION(ReadIn(compute).operand = 1, "there is no operand 1 to read");
  EXPECT_VIOLATION(ReadIn(compute).indices[0] = Index::Axis(0, 3), "has bound 3, not 4");
  EXPECT_VIOLATION(ReadIn(compute).indices[0] = Index::Axis(2, 3), "axis 2 cannot be used here");
  EXPECT_VIOLATION(compute.body.nodes[0].dtype = DType::kF64, "a read of f32[4] gives f64");
  EXPECT_VIOLATION(compute.body.nodes[1].what = Scalar::Float(0.1), "is not a value of f32");
  EXPECT_VIOLATION(compute.body.nodes[1] = compute.body.nodes[2], "a node that is not before it");
  EXPECT_VIOLATION(compute.body.nodes[2].dtype = DType::kF16, "add of f32 does not give f16");
  EXPECT_VIOLATION(compute.body.yields[0] = 3, "yield 0 is not a node");
  EXPECT_VIOLATION(compute.space.parallel = 1, "reduced axes need a reducer");
  EXPECT_VIOLATION(compute.space.parallel = 3, "3 of 2 axes are said to be parallel");
  EXPECT_VIOLATION(compute.space.axes[0].split = {1}, "there is no mesh axis 1");
}

TEST(Verify, AcceptsAReadWhoseRangeIsOnlyAnUpperBound) {
  EXPECT_NO_THROW(
      ModuleFrom("fn f(%x: f32[2]) { %y = compute [i: 8] { %x[i - min(i, 6)] } return }"));
}

TEST(Print, MakesNamesUnique) {
  Module module = ModuleFrom(kSample);
  Function& function = module.functions[0];
  function.values[1].name = "x";
  function.values[2].name = "x.1";
  Space& space = function.body.ops[0].As<Compute>()->space;
  space.axes[0].name = "";
  space.axes[1].name = "i";
  const std::string text = Print(module);
  EXPECT_THAT(text, HasSubstr("%x.1 = compute [j: 4, i: 2] -> f32[4, 2] { add(%x[j], 1:f32) }"));
  EXPECT_THAT(text, HasSubstr("%x.1.1 = reshape %x.1"));
  EXPECT_EQ(Print(ModuleFrom(text)), text);
}

Index RandomIndex(std::mt19937& random, int depth) {
  if (depth == 0) {
    const int leaf = static_cast<int>(random() % 12);
    return leaf < 6 ? Index::Axis(leaf % 2, 12) : Index(leaf - 8);
  }
  const Index a = RandomIndex(random, depth - 1);
  const Index b = RandomIndex(random, static_cast<int>(random() % depth));
  const int64_t divisor = 2 + static_cast<int64_t>(random() % 5);
  const std::array choices = {a + b,           a - b,     a * b,     FloorDiv(a, divisor),
                              Mod(a, divisor), Min(a, b), Max(a, b), FloorDiv(a, Max(b, 0))};
  return choices[random() % choices.size()];
}

TEST(Print, IndexExpressionsReadBack) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const std::vector<std::string> names = {"i", "j"};
  for (int trial = 0; trial < 3000; ++trial) {
    const Index index = RandomIndex(random, 4);
    const std::string text = Print(index, {}, names);
    const Module module = ModuleFrom(
        fmt::format("fn f() {{ %y = compute [i: 12, j: 12] {{ index({}):i64 }} return }}", text));
    const Node& node = module.functions[0].body.ops[0].As<Compute>()->body.nodes[0];
    ASSERT_EQ(Print(*node.As<Index>(), {}, names), text);
    ASSERT_TRUE(*node.As<Index>() == index) << text;
  }
}

std::string Repeat(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

std::string ErrorInSize(const std::string& size) {
  const std::string text = "mesh a = 2, b = 2 partitioned fn f(%x: f32[" + size + "]) { return }";
  return std::string(TryToRead(text).status().message().substr(0, 200));
}

TEST(ReadIr, RefusesInputPastItsLimits) {
  EXPECT_THAT(ErrorInSize(Repeat("(", 100'000)), HasSubstr("nested too deeply"));
  EXPECT_THAT(ErrorInSize(Repeat("-", 100'000)), HasSubstr("nested too deeply"));
  EXPECT_THAT(ErrorInSize("$a" + Repeat(" // $b", 10'000)), HasSubstr("too large"));
  EXPECT_THAT(ErrorInSize("1" + Repeat(" * ($a + $b + 1)", 100)), HasSubstr("too large"));
  EXPECT_THAT(ErrorInSize("1" + Repeat(", 1", 64)), HasSubstr("more than 64 axes"));
  EXPECT_THAT(ErrorInSize("\xff"), HasSubstr("not valid UTF-8"));
  EXPECT_EQ(ErrorInSize("1" + Repeat(" + 1", 50'000)), "");
}

TEST(Print, KeepsALongChainOfNodesReadable) {
  std::string text = "fn f() { %y = compute [] { t0 = 1:f32";
  for (int i = 1; i <= 5000; ++i) text += fmt::format(" t{} = sin(t{})", i, i - 1);
  const std::string printed = Print(ModuleFrom(text + " t5000 } return }"));
  EXPECT_EQ(Print(ModuleFrom(printed)), printed);
}

}  // namespace
}  // namespace tdsl::ir
