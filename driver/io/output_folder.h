#pragma once

#include <span>

#include "absl/status/status.h"
#include "backend/folder.h"
#include "driver/io/files.h"

namespace tdsl::driver {

// Makes `files` the generated contents of `folder`, which may exist and hold other files.
//
// Only a file that is still as an earlier call wrote it is ever replaced or removed. If any other
// is in the way, that is an error, and nothing changes.
absl::Status WriteFolder(const fs::path& folder, std::span<const backend::GeneratedFile> files);

}  // namespace tdsl::driver
