#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backend/folder.h"
#include "driver/io/files.h"
#include "driver/io/process.h"

namespace tdsl::driver {

// All that decides the bytes of a shared library.
struct Recipe {
  std::vector<backend::GeneratedFile> files;
  std::vector<Command> commands;  // They run in a folder that holds `files`.
  fs::path library;               // Where in that folder they leave it.
  std::vector<fs::path> reads;    // The tools and libraries that they depend on.
};

// Loads the library, which is built first unless the user's cache has it, and gives its handle.
absl::StatusOr<void*> BuildAndLoad(const Recipe& recipe);

}  // namespace tdsl::driver
