#pragma once

#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "frontend/lower/session.h"

namespace tdsl::frontend {

// Parses the file `path` and all that it imports, and declares their globals. A unit comes after
// those that it imports. The list is empty if the main file cannot be read, or any has a syntax
// error.
std::vector<std::unique_ptr<Unit>> LoadProgram(Session& session, const std::filesystem::path& path);

bool IsLibraryModule(std::string_view name);

}  // namespace tdsl::frontend
