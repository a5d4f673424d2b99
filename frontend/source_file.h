#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "ir/location.h"

namespace tdsl::frontend {

using SourceFilePtr = std::shared_ptr<const ir::SourceFile>;

// The file's text, without a byte-order mark. An error's message is the bare reason, such as
// "No such file or directory".
absl::StatusOr<SourceFilePtr> ReadSourceFile(const std::filesystem::path& path);

}  // namespace tdsl::frontend
