#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "backend/cuda/syntax.h"

namespace tdsl::backend::cuda {

inline constexpr int kColumns = 100;

std::string OnOneLine(const Expr& expr);

// Text in which expressions get their brackets and their line breaks. It breaks where clang-format
// tends to, but decides greedily, so that its time stays proportional to the text.
//
// `reserved` is the width of what has to follow on the same line.
class Layout {
 public:
  void Write(std::string_view text);
  void Write(const Expr& expr, int reserved);
  // Starts a line.
  void Indent(int columns);
  // As many items on a line as fit, each line starting under the first item.
  void Fill(std::span<const Expr> items, std::string_view separator, int reserved);

  std::string Finish() && { return std::move(text_); }

 private:
  int column() const { return static_cast<int>(text_.size() - line_start_); }
  bool Fits(int width) const { return column() + width <= kColumns; }
  void Break(int columns);

  void WriteOperand(const Expr& parent, int position, int reserved);
  void WriteList(std::span<const Expr> items, char close, int reserved);
  void WriteArguments(std::span<const Expr> arguments, int reserved);
  void WriteTable(const Expr& expr);
  void WriteAssignment(const Expr& expr, int reserved);
  void WriteChain(const Expr& expr, int reserved);
  void WriteTernary(const Expr& expr, int reserved);
  void WriteLambda(const Expr& expr);

  std::string text_;
  size_t line_start_ = 0;
  int margin_ = 0;  // Where the innermost statement, argument or operand starts.
};

}  // namespace tdsl::backend::cuda
