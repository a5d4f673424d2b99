// Guards, updates, checks, symbols, regions, library ops and manual functions in the interpreter.

#include <complex>
#include <limits>
#include <numbers>

#include "fmt/format.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "test/ir/run.h"

namespace tdsl::ir {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pointwise;

TEST(Guards, KeepReadsInsideAcrossStrips) {
  Numbers expected(600, -1);
  for (int i = 100; i < 400; ++i) expected[i] = 798 - 2 * i;
  EXPECT_THAT(Outputs(R"(
    export fn f(%x: i32[599]) -> (y: i32[600]) {
      %y = compute [i: 600] {
        inside = logical_and(index(2 * i - 200):bool, index(798 - 2 * i):bool)
        where(inside, %x[798 - 2 * i | 2 * i >= 199, 798 >= 2 * i], -1:i32)
      }
      return %y
    })"),
              ElementsAre(expected));
}

TEST(Guards, CoverIndicesFromData) {
  EXPECT_THAT(Outputs(R"(
    export fn f(%ids: i64[4], %x: i32[3, 2]) -> (y: i32[4, 2]) {
      %y = compute [i: 4, j: 2] {
        t = %ids[i]
        inside = logical_and(index(clamp(t, -1, 3)):bool, index(2 - clamp(t, -1, 3)):bool)
        where(inside, %x[clamp(t, -1, 3), j | clamp(t, -1, 3) >= 0, 2 >= clamp(t, -1, 3)], 9:i32)
      }
      return %y
    })",
                      {{2, -7, 1e15, 0}}),
              ElementsAre(Numbers{4, 5, 9, 9, 9, 9, 0, 1}));
}

TEST(Update, ReadsTheOldBaseAndLeavesItToItsOtherUsers) {
  EXPECT_THAT(Outputs(R"(
    export fn f(%x: i32[4]) -> (x: i32[4], y: i32[4], z: i32[4]) {
      %y = update [i: 4] { %x[i], %x[i + 1 | 2 >= i] }
      %copy = compute [i: 4] { %x[i] }
      %z = update [i: 4] { %copy[i], %copy[3 - i] }
      return %x, %y, %z
    })"),
              ElementsAre(Numbers{0, 1, 2, 3}, Numbers{0, 0, 1, 2}, Numbers{3, 2, 1, 0}));
}

TEST(Update, WorksInPlaceThroughLoopsBranchesAndCalls) {
  const Module module = ModuleFrom(R"(
    symbol ?i <= 3
    fn set(%x: i32[4]) { %y = update [] { index(?i + 5):i32, %x[?i] } return %y }
    export fn f(%x: i32[4]) -> (inout x: i32[4]) {
      %y = for ?i < 4 with (%h = %x) {
        %odd = compute [] { index(?i % 2 - 1):bool }
        %next = if %odd { %new = call set(%h) yield %new } else { yield %h }
        yield %next
      }
      return %y
    })");
  std::vector<Tensor> inputs = {Tensor(DType::kI32, {4})};
  const std::byte* memory = inputs[0].bytes().data();
  const std::vector<Tensor> outputs =
      Interpret(module, module.functions[1], std::move(inputs)).value();
  EXPECT_EQ(outputs[0].bytes().data(), memory);
  EXPECT_EQ(outputs[0].Get(2).as_signed(), 0);
  EXPECT_EQ(outputs[0].Get(3).as_signed(), 8);
}

TEST(Check, ReportsItsFirstFailure) {
  const std::string text = R"(
    export fn f(%x: i64[3, 2]) {
      %ok = check [i: 3, j: 2] "{0} is not below {1}" { less(%x[i, j], 3:i64), %x[i, j], 3:i64 }
        loc("a.tdsl" 4:7+1)
      return
    })";
  EXPECT_EQ(TryToRun(text).status().message(), "a.tdsl:4:7: error: 3 is not below 3");
  EXPECT_EQ(Error(text, {Numbers(6, 2)}), "OK");
}

TEST(Symbols, SizeWhatFollowsThem) {
  EXPECT_THAT(Outputs(R"(
    mesh a = 2
    partitioned
    symbol ?S <= 8
    symbol ?n <= 8
    export fn f<?S>(%x: i32[2 * ?S@a], %n: i32) -> (y: i32[2 * ?S@a]) {
      define ?n = %n
      %y = compute [i: ?S] sum [k: ?n] { %x[i] }
      return %y
    })",
                      {{1, 2, 3, 4}, {3}}),
              ElementsAre(Numbers{3, 6, 9, 12}));
}

TEST(Loop, CountsPicksAndRunsWhileItsConditionHolds) {
  EXPECT_THAT(Outputs(R"(
    symbol ?i <= 9
    export fn f(%a: i32, %b: i32) -> (digits: i32, power: i32) {
      %digits = for ?i < 3 with (%h = %a) {
        %w = pick(%a, %b)[?i % 2]
        %next = compute [] { add(multiply(%h[], 10:i32), %w[]) }
        yield %next
      }
      %start = compute [] { true }
      %stop, %power = while with (%go = %start, %p = %b) {
        %twice = compute [] { multiply(%p[], %b[]) }
        %again = compute [] { less(%twice[], 100:i32) }
        yield %again, %twice
      }
      return %digits, %power
    })",
                      {{1}, {2}}),
              ElementsAre(Numbers{1121}, Numbers{128}));
}

TEST(Library, ScattersScansAndCombines) {
  EXPECT_THAT(Outputs(R"(
    export fn f(%ids: i32[4], %x: f32[2, 4]) -> (a: f32[2, 4], b: f32[2, 4], c: f32[2, 4],
                                                 d: f32[2, 4], lo: f32, hi: f32) {
      %a = scatter %x, %ids, %x along 1
      %b = scatter sum %x, %ids, %x along 1
      %c = scan sum %x along 0
      %d = scan custom %x along 1 with |left, right| { add(multiply(left, 10:f32), right) }
      %lo, %hi = compute [] custom [i: 2, j: 4] { %x[i, j], %x[i, j] }
        with |a, b, c, d| { minimum(a, c), maximum(b, d) } identity { inf:f32, -inf:f32 }
      return %a, %b, %c, %d, %lo, %hi
    })",
                      {{3, 0, 0, 4}}),
              ElementsAre(Numbers{2, 1, 2, 0, 6, 5, 6, 4}, Numbers{3, 1, 2, 3, 15, 5, 6, 11},
                          Numbers{0, 1, 2, 3, 4, 6, 8, 10},
                          Numbers{0, 1, 12, 123, 4, 45, 456, 4567}, Numbers{0}, Numbers{7}));
}

TEST(Library, SortsStablyWithNanOnTop) {
  EXPECT_THAT(Outputs(R"(
    export fn f(%x: f32[5]) -> (up: i64[5], down: i64[4]) {
      %0, %up = sort %x along 0
      %1, %down = sort %x along 0 descending -> f32[4], i64[4]
      return %up, %down
    })",
                      {{0.0, std::numeric_limits<double>::quiet_NaN(), -0.0, 2, -1}}),
              ElementsAre(Numbers{4, 0, 2, 3, 1}, Numbers{1, 3, 0, 2}));
}

TEST(Library, TransformsEveryLengthAsTheDefinitionDoes) {
  for (const int n : {1, 2, 6, 7, 16}) {
    Numbers x;
    for (int i = 0; i < 3 * n; ++i) x.push_back(i * i % 11);
    Numbers imaginary;
    for (int at = 0; at < 3 * n; ++at) {
      std::complex<double> sum;
      for (int i = 0; i < 3 * n; ++i) {
        const int turns = at / n * (i / n) * n + at % n * (i % n) * 3;
        sum += x[i] * std::polar(1.0, -2 * std::numbers::pi * turns / (3 * n));
      }
      imaginary.push_back(sum.imag());
    }
    const std::vector<Numbers> outputs = Outputs(fmt::format(R"(
      export fn f(%x: f64[3, {0}]) -> (im: f64[3, {0}], back: f64[3, {0}], real: f64[3, {0}]) {{
        %z = compute [i: 3, j: {0}] {{ c128(%x[i, j]) }}
        %all = fft forward %z rank 2 -> c128[3, {0}]
        %im = compute [i: 3, j: {0}] {{ imag(%all[i, j]) }}
        %w = fft inverse %all rank 2 -> c128[3, {0}]
        %back = compute [i: 3, j: {0}] {{ real(%w[i, j]) }}
        %half = fft real %x rank 2 -> c128[3, {0} // 2 + 1]
        %real = fft inverse_real %half rank 2 -> f64[3, {0}]
        return %im, %back, %real
      }})",
                                                             n),
                                                 {x});
    for (double& value : x) value *= 3 * n;
    EXPECT_THAT(outputs,
                ElementsAre(Pointwise(DoubleNear(1e-9), imaginary), Pointwise(DoubleNear(1e-9), x),
                            Pointwise(DoubleNear(1e-9), x)));
  }
}

TEST(Library, AnExternIsRefused) {
  EXPECT_THAT(Error(R"(source "a.cu" {} export fn f() { extern blur() from "a.cu" return })"),
              HasSubstr("cannot run 'blur', which is written in CUDA"));
}

// Device r of 3 has `%own`, the sum of its shard of 0..4, and `%first`, whether r is 0.
absl::StatusOr<std::vector<Numbers>> RunManual(std::string_view ops) {
  return TryToRun(fmt::format(R"(
    mesh a = 3, b = 2
    export fn f(%x: i32[5]) -> (y: i32[3]) {{
      %shard = enter %x over a as [a]
      %own = compute [i: 1] sum [k: min(5 - 2 * $a, 2)] {{ %shard[k] }}
      %first = compute [] {{ index(0 - $a):bool }}
      {}
      return %y
    }})",
                              ops));
}

TEST(Manual, RunsAsAllDevices) {
  EXPECT_THAT(RunManual(R"(
    %total = all_reduce sum %own over a
    %mine = if %first { yield %total } else { yield %own }
    %y = leave %mine over a as [a] -> i32[3])")
                  .value(),
              ElementsAre(Numbers{10, 5, 4}));
}

TEST(Manual, DevicesThatDisagreeAreAnError) {
  EXPECT_THAT(RunManual(R"(
    %mine = if %first { %total = all_reduce sum %own over a yield %total } else { yield %own }
    %y = leave %mine over a as [a] -> i32[3])")
                  .status()
                  .ToString(),
              HasSubstr("device [0, 0] waits for device [1, 0], but they disagree on a condition"));
  EXPECT_THAT(RunManual(R"(
    %all = compute [i: 3] { %own[0] }
    %y = leave %all over a as [()] -> i32[3])")
                  .status()
                  .ToString(),
              HasSubstr("devices [0, 0] and [1, 0] give different values"));
}

}  // namespace
}  // namespace tdsl::ir
