#include "backend/cuda/printer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_split.h"
#include "backend/cuda/index_expr.h"
#include "backend/cuda/names.h"
#include "backend/host/api.h"

namespace tdsl::backend::cuda {
namespace {

using testing::Each;
using testing::Le;
using testing::SizeIs;

TEST(Printer, BracketsOnlyWhatTheGrammarOrAWarningNeeds) {
  const Expr a = Name("a"), b = Name("b"), c = Name("c");
  EXPECT_EQ(Print(a * b + c - a), "a * b + c - a");
  EXPECT_EQ(Print((a + b) * c), "(a + b) * c");
  EXPECT_EQ(Print(a + (b + c)), "a + (b + c)");
  EXPECT_EQ(Print(Binary("||", Binary("&&", a, b), c)), "(a && b) || c");
  EXPECT_EQ(Print(Binary("&", Binary("<", a, b), c + a)), "(a < b) & (c + a)");
  EXPECT_EQ(Print(Binary("<<", a, b - c)), "a << (b - c)");
  EXPECT_EQ(Print(Binary("==", Unary("!", a), Binary("<", b, c))), "(!a) == (b < c)");
  EXPECT_EQ(Print(Unary("-", Int(-1)) - Int(-2)), "-(-1) - -2");
  EXPECT_EQ(Print(Ternary(a, Ternary(b, c, a), Ternary(b, c, a))), "a ? (b ? c : a) : b ? c : a");
  EXPECT_EQ(Print(Call("f", {Binary(">", a, b)}, {Member(a + b, "x"), Subscript(a, b + c)})),
            "f<(a > b)>((a + b).x, a[b + c])");
  EXPECT_EQ(Print(Call("f", {Braces({}), Call("g", {}), Lambda("&", {{"int", "a"}}, a)})),
            "f({}, g(), [&](int a) { return a; })");
}

TEST(Printer, PrintsAFunction) {
  const Expr i = Name("i");
  const Function function{.comments = {"Clears x."},
                          .attributes = "__global__ void __launch_bounds__(32)",
                          .name = "clear",
                          .parameters = {{"float*", "x"}},
                          .body = {Blank(), Declare("const int", "n", Int(4), "Elements."),
                                   If(Unary("!", Name("x")), {Return()}), Blank(), Blank(),
                                   For("int", "i", Int(0), Name("n"), Int(1),
                                       {Assign(Subscript(Name("x"), i), Int(0))}, "unroll"),
                                   Blank()}};
  EXPECT_EQ(Print(function), R"(// Clears x.
__global__ void __launch_bounds__(32)
clear(float* x) {
  const int n = 4;  // Elements.
  if (!x) return;

#pragma unroll
  for (int i = 0; i < n; ++i) {
    x[i] = 0;
  }
}
)");
}

TEST(Printer, WrapsUnderTheOpeningBracketOrAfterTheEqualsSign) {
  const Expr word = Name("a_name_that_is_thirty_columns_");
  EXPECT_EQ(
      Print(Block{Evaluate(Call("f", {word, word, word, word})),
                  Declare("const float", "total", word + word + word)}),
      "f(a_name_that_is_thirty_columns_, a_name_that_is_thirty_columns_, "
      "a_name_that_is_thirty_columns_,\n"
      "  a_name_that_is_thirty_columns_);\n"
      "const float total = a_name_that_is_thirty_columns_ + a_name_that_is_thirty_columns_ +\n"
      "                    a_name_that_is_thirty_columns_;\n");
}

TEST(Printer, LinesUpCommentsAndPutsTheRowsOfATableOnLinesOfTheirOwn) {
  const std::string word(50, 'w');
  const Expr row = Call(word, {});
  EXPECT_EQ(Print(Block{Declare("int", "a", Int(1), "One."), Declare("int", "b", Int(100), "Many."),
                        Evaluate(Call("f", {Name("a"), Braces({row, row})}))}),
            "int a = 1;    // One.\nint b = 100;  // Many.\n"
            "f(a, {\n    " +
                word + "(),\n    " + word + "(),\n});\n");
}

TEST(Printer, KeepsDeepExpressionsWithinTheColumns) {
  Expr deep = Name("x");
  for (int i = 0; i < 200; ++i) {
    const Expr scaled = (deep + Name("offset")) * Name("scale");
    deep =
        i % 3 == 0 ? Ternary(Name("chosen"), scaled, Int(i)) : Call("tdsl::pow", {scaled, Int(i)});
  }
  const std::vector<std::string> lines = absl::StrSplit(Print(Block{Return(deep)}), '\n');
  EXPECT_THAT(lines, Each(SizeIs(Le(100))));
}

TEST(Printer, KeepsUsersTextInsideCommentsAndStrings) {
  EXPECT_EQ(PrintComment("a\nb\r*/ c\\  "), "// a b * / c\\.\n");
  EXPECT_EQ(PrintComment("café \u202E\u202C"), "// café ??\n");
  const std::string word(60, 'x');
  EXPECT_EQ(PrintComment(word + "\\ " + word), "// " + word + "\\.\n// " + word + "\n");
  EXPECT_EQ(Print(String("a\"b\\\n")), R"("a\"b\\\n")");
}

TEST(Names, AreLegalAndUnique) {
  Names names;
  for (const auto& [wish, name] : std::vector<std::pair<std::string, std::string>>{
           {"x", "x"},
           {"x_2", "x_2"},
           {"x", "x_3"},
           {"blocks.3.up", "blocks_3_up"},
           {"int", "int_"},
           {"int", "int_2"},
           {"N", "N"},
           {"I", "I_"},
           {"NULL", "null"},
           {"errno", "errno_"},
           {"__device__", "device"},
           {"a__b", "a_b"},
           {"3d", "v3d"},
           {"é", "v"},
           {"bf16", "bf16_"},
           {"expf", "expf_"},
           {"INT", "int_3"},
           {"cudaStreamLegacy", "cudaStreamLegacy_"}}) {
    EXPECT_EQ(names.Claim(wish), name);
  }
}

TEST(Names, OfLibrariesHideNoSystemHeader) {
  EXPECT_EQ(LibraryName("My model (v2)"), "my_model_v2");
  EXPECT_EQ(LibraryName("math"), "tdsl_math");
  EXPECT_EQ(LibraryName("cuda_runtime"), "tdsl_cuda_runtime");
}

std::string Spell(const ir::Index& index) {
  const Integer integer = IndexExpr(index, [](const ir::Atom& atom) -> std::optional<Integer> {
    if (atom.kind != ir::Atom::Kind::kVar) return std::nullopt;
    return Integer{Name(std::string(1, static_cast<char>('i' + atom.var.id)))};
  });
  return std::string(integer.type()) + " " + Print(integer.expr);
}

TEST(IndexExpr, ReadsNaturally) {
  const ir::Index i = ir::Index::Axis(0, 100), j = ir::Index::Axis(1, 100),
                  k = ir::Index::Axis(2, 100);
  EXPECT_EQ(Spell(j + i * 128 + k * 128 - 1), "int (i + k) * 128 + j - 1");
  EXPECT_EQ(Spell(7 - i * 4), "int 7 - i * 4");
  EXPECT_EQ(Spell(ir::FloorDiv(i, 3) * 2), "int i / 3 * 2");
  EXPECT_EQ(Spell(ir::FloorDiv(i - j, k + 1)), "int tdsl::floor_divide(i - j, k + 1)");
  EXPECT_EQ(Spell(ir::Mod(i, j)), "int tdsl::remainder(i, j)");
}

TEST(IndexExpr, WidensBeforeItCanOverflow) {
  const ir::Index i = ir::Index::Axis(0, 1 << 20), j = ir::Index::Axis(1, 1 << 30);
  EXPECT_EQ(Spell(i * 2048), "int i * 2048");
  EXPECT_EQ(Spell(i * 4096 + j), "int64_t int64_t(i) * 4096 + j");
  EXPECT_EQ(Spell(i * 2048 + j), "int64_t int64_t(i * 2048) + j");
}

}  // namespace
}  // namespace tdsl::backend::cuda
