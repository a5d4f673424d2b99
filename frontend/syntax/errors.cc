#include "frontend/syntax/errors.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "absl/strings/ascii.h"
#include "fmt/format.h"
#include "grammar/TdslParser.h"

namespace tdsl::frontend::syntax {
namespace {

using grammar::TdslParser;

bool IsOneOf(const antlr4::Token& token, std::initializer_list<std::string_view> texts) {
  return std::ranges::find(texts, token.getText()) != texts.end();
}

bool AtEnd(antlr4::Parser& parser) {
  return parser.getCurrentToken()->getType() == antlr4::Token::EOF;
}

bool BeginsOnlyDeclarations(const antlr4::Token& token) {
  return IsOneOf(token, {"import", "const", "struct", "export", "extern", "fn"});
}

bool BeginsOnlyStatements(const antlr4::Token& token) {
  return IsOneOf(token, {"let", "var", "return", "while"});
}

// Skips past the next ';' or braced block, but not past the end of the enclosing block or the clear
// start of another statement.
void SkipStatement(antlr4::Parser& parser, const antlr4::Token& start) {
  for (int depth = 0; !AtEnd(parser);) {
    const antlr4::Token& token = *parser.getCurrentToken();
    const bool begins_line = parser.getTokenStream()->LT(-1)->getLine() < token.getLine();
    const bool ends = (begins_line && BeginsOnlyStatements(token)) || IsOneOf(token, {"}"});
    if (depth == 0 && &token != &start && ends) return;
    parser.consume();
    depth += IsOneOf(token, {"{"}) ? 1 : IsOneOf(token, {"}"}) ? -1 : 0;
    if (depth > 0 || !IsOneOf(token, {";", "}"})) continue;
    if (!IsOneOf(*parser.getCurrentToken(), {"else", ";", ",", ")"})) return;
  }
}

void SkipDeclaration(antlr4::Parser& parser, const antlr4::Token& start) {
  if (parser.getCurrentToken() == &start && !AtEnd(parser)) parser.consume();
  while (!AtEnd(parser) && !BeginsOnlyDeclarations(*parser.getCurrentToken())) parser.consume();
}

// The message for a habit from another language, or "".
std::string ExplainHabit(const antlr4::Token* before, const antlr4::Token& found,
                         const antlr4::Token& after) {
  const bool after_point = before != nullptr && IsOneOf(*before, {"."});
  const bool doubled = before != nullptr && before->getText() == found.getText();
  if (found.getType() == TdslParser::OPEN_STRING) return "this string has no closing quote";
  if (IsOneOf(found, {"!"})) return "write 'not' instead of '!'";
  if (IsOneOf(found, {"&"}) && doubled) return "write 'and' instead of '&&'";
  if (IsOneOf(found, {"|"}) && doubled) return "write 'or' instead of '||'";
  if (IsOneOf(found, {"'"})) return "a string is written in double quotes";
  if (IsOneOf(found, {"//"}) || (IsOneOf(found, {"/"}) && IsOneOf(after, {"*", "**"}))) {
    return "a comment begins with '#'";
  }
  if (IsOneOf(found, {"var"}) && IsOneOf(after, {"("})) {
    return "'var' declares a variable; the statistic is called 'variance'";
  }
  if (IsOneOf(found, {"."}) && after.getType() == TdslParser::INTEGER) {
    return "a decimal point needs digits on both sides";
  }
  if (after_point && found.getType() == TdslParser::INTEGER)
    return "take an item of a tuple with brackets, as in t[0]";
  if (found.getType() == TdslParser::STRAY) return "unexpected character " + Quote(found);
  return "";
}

}  // namespace

// ANTLR would leave a list of statements or declarations at a token that cannot begin one.
void TdslErrors::sync(antlr4::Parser* parser) {
  const size_t rule = parser->getContext()->getRuleIndex();
  if (rule != TdslParser::RuleBlock && rule != TdslParser::RuleProgram) return;
  while (!AtEnd(*parser) && !parser->isExpectedToken(parser->getCurrentToken()->getType())) {
    const antlr4::Token& found = *parser->getCurrentToken();
    if (rule == TdslParser::RuleBlock && BeginsOnlyDeclarations(found)) return;
    Report(*parser, found);
    if (diagnostics().truncated()) {
      throw antlr4::ParseCancellationException();
    }
    (rule == TdslParser::RuleBlock ? SkipStatement : SkipDeclaration)(*parser, found);
  }
}

void TdslErrors::Report(antlr4::Parser& parser, const antlr4::Token& found) {
  antlr4::TokenStream& tokens = *parser.getTokenStream();
  const size_t at = found.getTokenIndex();
  tokens.LT(static_cast<ssize_t>(at - tokens.index()) + 2);  // Makes the lexer read on.
  const antlr4::Token* before = at > 0 ? tokens.get(at - 1) : nullptr;
  const antlr4::Token& after = *tokens.get(std::min(at + 1, tokens.size() - 1));
  if (at > 1 && IsOneOf(*before, {"."}) && tokens.get(at - 2)->getType() == TdslParser::INTEGER) {
    diagnostics().Error(Locate(file(), *before), "a decimal point needs digits on both sides");
  } else if (std::string message = ExplainHabit(before, found, after); !message.empty()) {
    diagnostics().Error(Locate(file(), found), std::move(message));
  } else {
    SyntaxErrors::Report(parser, found);
  }
}

std::string TdslErrors::Expected(antlr4::Parser& parser) {
  const antlr4::misc::IntervalSet expected = parser.getExpectedTokens();
  const size_t rule = parser.getContext()->getRuleIndex();
  const antlr4::Token& found = *parser.getCurrentToken();
  auto expects = [&](const std::string& text) {
    return expected.contains(parser.getTokenType("'" + text + "'"));
  };
  if (rule == TdslParser::RuleBlock && expects("}")) {
    return AtEnd(parser) || BeginsOnlyDeclarations(found) ? "'}'" : "a statement";
  }
  if (expects("import")) return "a declaration such as 'fn' or 'const'";
  if (rule == TdslParser::RuleType && expects("[")) return "a type";
  if (expected.contains(size_t{TdslParser::INTEGER})) {
    return expects("not") ? "an expression" : "a size";
  }
  if (expected.contains(size_t{TdslParser::NAME})) {
    const bool is_keyword = !AtEnd(parser) && absl::ascii_isalpha(found.getText()[0]);
    return is_keyword ? "a name that is not a keyword" : "a name";
  }
  for (const char* closer : {";", ")", "]", "{", "=", "}"}) {
    if (expects(closer)) return fmt::format("'{}'", closer);
  }
  return SyntaxErrors::Expected(parser);
}

bool TdslErrors::Resume(antlr4::Parser& parser) {
  const antlr4::ParserRuleContext& rule = *parser.getContext();
  if (diagnostics().truncated()) return false;
  if (rule.getRuleIndex() == TdslParser::RuleStatement) {
    SkipStatement(parser, *rule.start);
    return !AtEnd(parser);
  }
  if (rule.getRuleIndex() != TdslParser::RuleDeclaration) return false;
  SkipDeclaration(parser, *rule.start);
  return true;
}

}  // namespace tdsl::frontend::syntax
