#include "backend/cuda/layout.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

namespace tdsl::backend::cuda {
namespace {

using Kind = Expr::Kind;

constexpr int kContinuation = 4;
// Text that is already this far right moves to a new line instead of being wrapped where it is.
constexpr int kCrowded = 60;

// Loosest first.
// clang-format off
enum class Level : uint8_t {
  kAssignment, kTernary, kOr, kAnd, kBitOr, kBitXor, kBitAnd, kEquality, kOrder, kShift, kSum,
  kProduct, kPrefix, kPostfix,
};
// clang-format on

Level LevelOf(std::string_view op) {
  static constexpr std::pair<std::string_view, Level> kLevels[] = {
      {"+", Level::kSum},       {"*", Level::kProduct}, {"-", Level::kSum},
      {"/", Level::kProduct},   {"%", Level::kProduct}, {"<", Level::kOrder},
      {"<=", Level::kOrder},    {">", Level::kOrder},   {">=", Level::kOrder},
      {"==", Level::kEquality}, {"&&", Level::kAnd},    {"!=", Level::kEquality},
      {"||", Level::kOr},       {"&", Level::kBitAnd},  {"|", Level::kBitOr},
      {"^", Level::kBitXor},    {"<<", Level::kShift},  {">>", Level::kShift}};
  for (const auto& [spelling, level] : kLevels) {
    if (spelling == op) return level;
  }
  return Level::kAssignment;
}

Level LevelOf(const Expr& expr) {
  if (expr.kind() == Kind::kBinary) return LevelOf(expr.text());
  if (expr.kind() == Kind::kTernary) return Level::kTernary;
  return expr.kind() == Kind::kUnary ? Level::kPrefix : Level::kPostfix;
}

bool IsComparison(Level level) { return level == Level::kEquality || level == Level::kOrder; }
bool IsBitwise(Level level) { return level >= Level::kBitOr && level <= Level::kBitAnd; }

// Mixtures that the grammar settles but that readers, and -Wall, want bracketed.
bool IsConfusing(Level outer, const Expr& operand) {
  const Level inner = LevelOf(operand);
  if (inner == Level::kPrefix) {
    return operand.text() == "!" && (IsComparison(outer) || IsBitwise(outer));
  }
  if (inner == Level::kPostfix) return false;
  if (IsBitwise(outer) || outer == Level::kShift) return inner != outer;
  if (IsComparison(outer)) return IsComparison(inner);
  return outer == Level::kOr && inner == Level::kAnd;
}

bool NeedsBrackets(const Expr& parent, int position) {
  const Expr& operand = parent.operands()[position];
  const Level inner = LevelOf(operand);
  switch (parent.kind()) {
    case Kind::kUnary:
      return inner < Level::kPrefix ||
             (inner == Level::kPrefix && operand.text().front() == parent.text().back());
    case Kind::kBinary: {
      const Level outer = LevelOf(parent);
      return inner < outer || (inner == outer && position == 1) || IsConfusing(outer, operand);
    }
    case Kind::kTernary:
      return inner < Level::kTernary || (inner == Level::kTernary && position < 2);
    case Kind::kTemplate:
      return inner <= Level::kShift;
    case Kind::kCall:
    case Kind::kMember:
    case Kind::kSubscript:
      return position == 0 && inner < Level::kPostfix;
    default:
      return false;
  }
}

// What stands before operand `position`; at the number of operands, what ends the expression.
// The expression's own text comes between the two parts.
struct Joint {
  std::string_view before;
  bool has_text = false;
  std::string_view after;
};

Joint JointAt(const Expr& expr, size_t position) {
  const bool first = position == 0;
  const bool end = position == expr.operands().size();
  switch (expr.kind()) {
    case Kind::kBinary:
      return position == 1 ? Joint{" ", true, " "} : Joint{};
    case Kind::kTernary:
      return first || end ? Joint{} : Joint{position == 1 ? " ? " : " : "};
    case Kind::kTemplate:
      return first ? Joint{"", true, "<"} : Joint{end ? ">" : ", "};
    case Kind::kCall:
      if (position == 1) return {end ? "()" : "("};
      return first ? Joint{} : Joint{end ? ")" : ", "};
    case Kind::kMember:
      return first ? Joint{} : Joint{".", true};
    case Kind::kSubscript:
      return first ? Joint{} : Joint{end ? "]" : "["};
    case Kind::kBraces:
      return first ? Joint{"", true, end ? "{}" : "{"} : Joint{end ? "}" : ", "};
    case Kind::kLambda:
      return first ? Joint{"", true, " { return "} : Joint{"; }"};
    default:
      return {"", first};
  }
}

// Passes on the pieces of the expression's one-line form for as long as `emit` returns true.
template <typename Emit>
bool EmitPieces(const Expr& expr, Emit& emit) {
  for (size_t i = 0;; ++i) {
    const Joint joint = JointAt(expr, i);
    if (!emit(joint.before) || (joint.has_text && !emit(expr.text())) || !emit(joint.after)) {
      return false;
    }
    if (i == expr.operands().size()) return true;
    const bool brackets = NeedsBrackets(expr, static_cast<int>(i));
    if (brackets) emit("(");
    if (!EmitPieces(expr.operands()[i], emit)) return false;
    if (brackets) emit(")");
  }
}

// Exact up to a line's width, and merely too large beyond.
int Width(const Expr& expr) {
  int width = 0;
  auto count = [&](std::string_view piece) {
    width += static_cast<int>(piece.size());
    return width <= kColumns;
  };
  EmitPieces(expr, count);
  return width;
}

int OperandWidth(const Expr& parent, int position) {
  return Width(parent.operands()[position]) + (NeedsBrackets(parent, position) ? 2 : 0);
}

// A braced list of fields or of calls reads best with one on each line.
bool IsTable(const Expr& expr) {
  if (expr.kind() != Kind::kBraces || expr.operands().empty()) return false;
  const Kind first = expr.operands()[0].kind();
  return first == Kind::kLabelled || first == Kind::kCall;
}

// The lines that Fill takes from `start`, if it has no need to wrap an item.
std::optional<int> LinesToFill(std::span<const Expr> items, int start, int reserved) {
  int lines = 1;
  int column = start - 1;
  for (const Expr& item : items) {
    const int width = Width(item) + (&item == &items.back() ? reserved : 1);
    if (start + width > kColumns) return std::nullopt;
    if (column + 1 + width > kColumns) {
      ++lines;
      column = start - 1;
    }
    column += 1 + width;
  }
  return lines;
}

}  // namespace

std::string OnOneLine(const Expr& expr) {
  std::string text;
  auto append = [&](std::string_view piece) {
    text += piece;
    return true;
  };
  EmitPieces(expr, append);
  return text;
}

void Layout::Write(std::string_view text) {
  text_ += text;
  if (text.ends_with('\n')) line_start_ = text_.size();
}

void Layout::Indent(int columns) {
  text_.append(columns, ' ');
  margin_ = columns;
}

void Layout::Break(int columns) {
  Write("\n");
  Indent(std::min(columns, kCrowded));
}

void Layout::Write(const Expr& expr, int reserved) {
  if (Fits(Width(expr) + reserved)) return Write(OnOneLine(expr));
  const std::span<const Expr> operands = expr.operands();
  switch (expr.kind()) {
    case Kind::kToken:
    case Kind::kTemplate:
      return Write(OnOneLine(expr));
    case Kind::kUnary:
    case Kind::kLabelled:
      Write(expr.text());
      return WriteOperand(expr, 0, reserved);
    case Kind::kBinary:
      if (LevelOf(expr) == Level::kAssignment) return WriteAssignment(expr, reserved);
      return WriteChain(expr, reserved);
    case Kind::kTernary:
      return WriteTernary(expr, reserved);
    case Kind::kCall:
      WriteOperand(expr, 0, 1);
      return WriteArguments(operands.subspan(1), reserved);
    case Kind::kMember:
      WriteOperand(expr, 0, reserved + 1 + static_cast<int>(expr.text().size()));
      return Write("." + expr.text());
    case Kind::kSubscript:
      WriteOperand(expr, 0, 1);
      Write("[");
      return WriteList(operands.subspan(1), ']', reserved);
    case Kind::kBraces:
      if (IsTable(expr)) return WriteTable(expr);
      Write(expr.text() + "{");
      return WriteList(operands, '}', reserved);
    case Kind::kLambda:
      return WriteLambda(expr);
  }
}

void Layout::WriteOperand(const Expr& parent, int position, int reserved) {
  const Expr& operand = parent.operands()[position];
  if (!NeedsBrackets(parent, position)) return Write(operand, reserved);
  Write("(");
  Write(operand, reserved + 1);
  Write(")");
}

void Layout::Fill(std::span<const Expr> items, std::string_view separator, int reserved) {
  const int start = column();
  size_t previous_line = line_start_;
  for (const Expr& item : items) {
    const int after = &item == &items.back() ? reserved : 1;
    if (&item != &items.front()) {
      Write(separator);
      const bool previous_was_wrapped = previous_line != line_start_;
      if (previous_was_wrapped || !Fits(1 + Width(item) + after)) {
        Break(start);
      } else {
        Write(" ");
      }
    }
    previous_line = line_start_;
    margin_ = column();
    Write(item, after);
  }
}

void Layout::WriteList(std::span<const Expr> items, char close, int reserved) {
  const int margin = margin_;
  const int hanging = margin + kContinuation;
  if (!items.empty() && hanging < column()) {
    const std::optional<int> aligned = LinesToFill(items, column(), reserved + 1);
    const std::optional<int> below = LinesToFill(items, hanging, reserved + 1);
    const bool hang = aligned ? below && *below + 1 < *aligned
                              : below || items.size() == 1 || column() > kCrowded / 2;
    if (hang) Break(hanging);
  }
  Fill(items, ",", reserved + 1);
  Write(std::string_view(&close, 1));
  margin_ = margin;
}

void Layout::WriteArguments(std::span<const Expr> arguments, int reserved) {
  Write("(");
  if (arguments.empty() || !IsTable(arguments.back())) return WriteList(arguments, ')', reserved);
  const int margin = margin_;
  Fill(arguments.first(arguments.size() - 1), ",", /*reserved=*/3);
  if (arguments.size() > 1) Write(", ");
  margin_ = margin;
  Write(arguments.back(), reserved + 1);
  Write(")");
}

void Layout::WriteTable(const Expr& expr) {
  const int margin = margin_;
  Write(expr.text() + "{");
  for (const Expr& row : expr.operands()) {
    Break(margin + kContinuation);
    Write(row, 1);
    Write(",");
  }
  Break(margin);
  Write("}");
}

void Layout::WriteAssignment(const Expr& expr, int reserved) {
  const int hanging = margin_ + kContinuation;
  WriteOperand(expr, 0, 3);
  Write(" " + expr.text());
  const Expr& value = expr.operands()[1];
  const bool fits_below = hanging + Width(value) + reserved <= kColumns;
  if (value.kind() != Kind::kBraces && (fits_below || column() > kCrowded / 2)) {
    Break(hanging);
  } else {
    Write(" ");
  }
  WriteOperand(expr, 1, reserved);
}

// a + b - c is a tree that leans left, but it is filled as one list.
void Layout::WriteChain(const Expr& expr, int reserved) {
  std::vector<const Expr*> links = {&expr};
  while (LevelOf(links.back()->operands()[0]) == LevelOf(expr) &&
         !NeedsBrackets(*links.back(), 0)) {
    links.push_back(&links.back()->operands()[0]);
  }
  constexpr int kOperatorWidth = 3;
  const int start = column();
  size_t previous_line = line_start_;
  margin_ = start;
  WriteOperand(*links.back(), 0, kOperatorWidth);
  for (auto link = links.rbegin(); link != links.rend(); ++link) {
    const int after = *link == &expr ? reserved : kOperatorWidth;
    Write(" " + (*link)->text());
    if (previous_line != line_start_ || !Fits(1 + OperandWidth(**link, 1) + after)) {
      Break(start);
    } else {
      Write(" ");
    }
    previous_line = line_start_;
    margin_ = column();
    WriteOperand(**link, 1, after);
  }
}

void Layout::WriteTernary(const Expr& expr, int reserved) {
  const int hanging = column() + kContinuation;
  WriteOperand(expr, 0, 0);
  const int widest = std::max(OperandWidth(expr, 1), OperandWidth(expr, 2) + reserved);
  if (Fits(3 + widest)) {
    Write(" ");
  } else {
    Break(hanging);
  }
  const int start = column();
  Write("? ");
  WriteOperand(expr, 1, 0);
  Write("\n");
  Indent(start);
  Write(": ");
  WriteOperand(expr, 2, reserved);
}

void Layout::WriteLambda(const Expr& expr) {
  const int margin = margin_;
  Write(expr.text() + " {");
  Break(margin + 2);
  Write("return ");
  WriteOperand(expr, 0, 1);
  Write(";");
  Break(margin);
  Write("}");
}

}  // namespace tdsl::backend::cuda
