#pragma once

#include <memory>
#include <string>
#include <utility>

#include "frontend/ir_reader/reader.h"
#include "ir/module.h"

namespace tdsl::ir {

inline absl::StatusOr<Module> TryToRead(std::string text) {
  return frontend::ReadIr(std::make_shared<SourceFile>("test.tir", std::move(text)));
}

// Throws, and so fails the test, if `text` is not a valid module.
inline Module ModuleFrom(std::string text) { return TryToRead(std::move(text)).value(); }

}  // namespace tdsl::ir
