#pragma once

#include <memory>
#include <string>

namespace tdsl::ir {

struct SourceFile {
  std::string path;
  std::string text;         // Empty when only the path is known, as in IR read back from text.
  bool is_library = false;  // Errors and ops in a library are attributed to the user's call.
};

// A span on one line of a source file. Lines and columns count characters, from 1.
struct Location {
  std::shared_ptr<const SourceFile> file;  // Null when unknown.
  int line = 0;
  int column = 0;
  int length = 0;
};

}  // namespace tdsl::ir
