#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "fmt/format.h"

namespace tdsl::driver {

using Row = std::vector<std::string>;

// Aligned columns under a heading, with a row for each item.
template <typename Items, typename ToRow>
std::string Table(std::string_view heading, const Items& items, ToRow to_row) {
  std::vector<Row> rows;
  std::vector<size_t> widths;
  for (const auto& item : items) {
    const Row& row = rows.emplace_back(to_row(item));
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text = absl::StrCat("\n", heading, rows.empty() ? "\n  none\n" : "\n");
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("  {:{}}", row[i], widths[i]);
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

}  // namespace tdsl::driver
