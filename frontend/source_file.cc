#include "frontend/source_file.h"

#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "absl/strings/strip.h"
#include "fmt/format.h"
#include "frontend/limits.h"

namespace tdsl::frontend {

absl::StatusOr<SourceFilePtr> ReadSourceFile(const std::filesystem::path& path) {
  std::ifstream stream(path, std::ios::binary);
  std::string text;
  std::array<char, 1 << 16> chunk;
  while (stream && text.size() <= kMaxFileBytes) {
    stream.read(chunk.data(), chunk.size());
    text.append(chunk.data(), stream.gcount());
  }
  if (text.size() > kMaxFileBytes) {
    return absl::InvalidArgumentError(
        fmt::format("it is larger than the limit of {} MiB", kMaxFileBytes >> 20));
  }
  if (!stream.eof()) return absl::InvalidArgumentError(std::generic_category().message(errno));
  return std::make_shared<const ir::SourceFile>(
      path.string(), std::string(absl::StripPrefix(text, "\xEF\xBB\xBF")));
}

}  // namespace tdsl::frontend
