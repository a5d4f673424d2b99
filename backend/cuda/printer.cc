#include "backend/cuda/printer.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "backend/cuda/layout.h"

namespace tdsl::backend::cuda {
namespace {

// Nothing in the result can end a comment, continue it on the next line or reorder it on screen.
std::string Harmless(std::string_view text) {
  std::string line(text);
  std::ranges::replace_if(line, absl::ascii_iscntrl, ' ');
  // The UTF-8 of the bidirectional controls starts so, and compilers warn of them.
  for (size_t at = 0; (at = line.find('\xE2', at)) != std::string::npos; ++at) {
    const std::string character = line.substr(at, 3);
    if ((character >= "\u202A" && character <= "\u202E") ||
        (character >= "\u2066" && character <= "\u2069")) {
      line.replace(at, 3, "?");
    }
  }
  return absl::StrReplaceAll(line, {{"*/", "* /"}, {"/*", "/ *"}, {"?\?/", "?? /"}});
}

std::string CommentLine(std::string_view text) {
  text = absl::StripTrailingAsciiWhitespace(text);
  return absl::StrCat("//", text.empty() ? "" : " ", text, text.ends_with('\\') ? "." : "");
}

class StatementPrinter {
 public:
  StatementPrinter(Layout& out, int indent) : out_(out), indent_(indent) {}

  void Print(const Block& block) {
    bool started = false;
    bool blank_due = false;
    for (const Statement& statement : block) {
      if (Commented(statement) == nullptr) {
        code_width_ = 0;
      } else if (code_width_ == 0) {
        code_width_ = WidestCommented({&statement, block.data() + block.size()});
      }
      if (std::holds_alternative<Statement::Blank>(statement.what)) {
        blank_due = started;
        continue;
      }
      if (std::exchange(blank_due, false)) out_.Write("\n");
      started = true;
      std::visit(*this, statement.what);
    }
  }

  void operator()(const Statement::Declaration& declaration) {
    const Expr whole = AsExpr(declaration);
    std::string after;
    if (!declaration.comment.empty()) {
      const std::string comment = "  " + CommentLine(Harmless(declaration.comment));
      const auto fits = [&](size_t code) {
        return indent_ + code + 1 + comment.size() <= kColumns;
      };
      const size_t width = OnOneLine(whole).size();
      if (fits(width)) {
        after = std::string(fits(code_width_) ? code_width_ - width : 0, ' ') + comment;
      } else {
        out_.Write(PrintComment(declaration.comment, indent_));
      }
    }
    Line("", whole, ";" + after);
  }

  void operator()(const Statement::Evaluation& evaluation) { Line("", evaluation.expr, ";"); }

  void operator()(const Statement::Return& exit) {
    Line(exit.value ? "return " : "return", exit.value.value_or(Name("")), ";");
  }

  void operator()(const Statement::If& branch) {
    if (const std::optional<std::string> line = OneLineIf(branch)) return Line(*line);
    Line("if (", branch.condition, ") {");
    Nested(branch.then);
    if (!branch.otherwise.empty()) {
      Line("} else {");
      Nested(branch.otherwise);
    }
    Line("}");
  }

  void operator()(const Statement::For& loop) {
    if (!loop.pragma.empty()) out_.Write(absl::StrCat("#pragma ", loop.pragma, "\n"));
    out_.Indent(indent_);
    out_.Write("for (");
    const Expr clauses[] = {AsExpr(loop.start), loop.condition, loop.step};
    out_.Fill(clauses, ";", /*reserved=*/3);
    out_.Write(") {\n");
    Nested(loop.body);
    Line("}");
  }

  void operator()(const Statement::Definition& definition) {
    Line(definition.head + " {");
    Nested(definition.body);
    Line("}" + definition.end);
  }

  void operator()(const Statement::While& loop) {
    Line("while (", loop.condition, ") {");
    Nested(loop.body);
    Line("}");
  }

  void operator()(const Statement::Comment& comment) {
    out_.Write(PrintComment(comment.text, indent_));
  }

  void operator()(const Statement::Blank&) {}

 private:
  static Expr AsExpr(const Statement::Declaration& declaration) {
    const Expr declared = Name(absl::StrCat(declaration.type, " ", declaration.name));
    return declaration.value ? Binary("=", declared, *declaration.value) : declared;
  }

  static const Statement::Declaration* Commented(const Statement& statement) {
    const auto* declaration = std::get_if<Statement::Declaration>(&statement.what);
    return declaration != nullptr && !declaration->comment.empty() ? declaration : nullptr;
  }

  // Of the declarations with comments that `statements` starts with.
  static size_t WidestCommented(std::span<const Statement> statements) {
    size_t widest = 0;
    for (const Statement& statement : statements) {
      const Statement::Declaration* declaration = Commented(statement);
      if (declaration == nullptr) break;
      widest = std::max(widest, OnOneLine(AsExpr(*declaration)).size());
    }
    return widest;
  }

  std::optional<std::string> OneLineIf(const Statement::If& branch) const {
    if (branch.then.size() != 1 || !branch.otherwise.empty()) return std::nullopt;
    const auto& only = branch.then[0].what;
    if (!std::holds_alternative<Statement::Return>(only) &&
        !std::holds_alternative<Statement::Evaluation>(only)) {
      return std::nullopt;
    }
    std::string line =
        absl::StrCat("if (", OnOneLine(branch.condition), ") ", cuda::Print(branch.then));
    line.pop_back();
    if (indent_ + line.size() > kColumns) return std::nullopt;
    return line;
  }

  void Nested(const Block& block) { StatementPrinter(out_, indent_ + 2).Print(block); }

  void Line(std::string_view text) { Line(text, Name(""), ""); }

  void Line(std::string_view before, const Expr& expr, std::string_view after) {
    out_.Indent(indent_);
    out_.Write(before);
    out_.Write(expr, static_cast<int>(after.size()));
    out_.Write(after);
    out_.Write("\n");
  }

  Layout& out_;
  int indent_;
  size_t code_width_ = 0;  // Lines up the comments of consecutive declarations.
};

void WriteSignature(Layout& out, const Function& function, std::string_view after) {
  for (const std::string& comment : function.comments) out.Write(PrintComment(comment));
  std::vector<Expr> parameters;
  parameters.reserve(function.parameters.size());
  for (const Parameter& parameter : function.parameters) {
    const std::string_view space = parameter.name.empty() ? "" : " ";
    parameters.push_back(Name(absl::StrCat(parameter.type, space, parameter.name)));
  }
  out.Write(function.attributes);
  out.Write(function.attributes.ends_with(')') ? "\n" : " ");
  out.Write(Call(function.name, std::move(parameters)), static_cast<int>(after.size()));
  out.Write(after);
  out.Write("\n");
}

}  // namespace

std::string Print(const Expr& expr) { return OnOneLine(expr); }

std::string Print(const Block& block) {
  Layout out;
  StatementPrinter(out, 0).Print(block);
  return std::move(out).Finish();
}

std::string Print(const Function& function) {
  Layout out;
  WriteSignature(out, function, " {");
  StatementPrinter(out, 2).Print(function.body);
  out.Write("}\n");
  return std::move(out).Finish();
}

std::string PrintPrototype(const Function& function) {
  Layout out;
  WriteSignature(out, function, ";");
  return std::move(out).Finish();
}

std::string PrintComment(std::string_view text, int indent) {
  const std::string harmless = Harmless(text);
  const std::string margin(indent, ' ');
  const size_t room = kColumns - std::min(indent + 3, kColumns / 2);
  std::string lines;
  std::string_view rest = harmless;
  do {
    size_t end = rest.size();
    if (end > room) {
      // A word that is longer than a line stays whole.
      end = rest.rfind(' ', room);
      if (end == std::string_view::npos || end == 0) end = rest.find(' ', room);
      end = std::min(end, rest.size());
    }
    absl::StrAppend(&lines, margin, CommentLine(rest.substr(0, end)), "\n");
    rest = absl::StripLeadingAsciiWhitespace(rest.substr(end));
  } while (!rest.empty());
  return lines;
}

}  // namespace tdsl::backend::cuda
