#pragma once

#include <string>

#include "frontend/antlr_support.h"

namespace tdsl::frontend::syntax {

// Explains a syntax error in a .tdsl file, and goes on from the next statement or declaration.
class TdslErrors : public SyntaxErrors {
 public:
  using SyntaxErrors::SyntaxErrors;

  void sync(antlr4::Parser* parser) override;

 protected:
  void Report(antlr4::Parser& parser, const antlr4::Token& found) override;
  std::string Expected(antlr4::Parser& parser) override;
  bool Resume(antlr4::Parser& parser) override;
};

}  // namespace tdsl::frontend::syntax
