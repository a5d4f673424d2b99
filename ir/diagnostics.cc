#include "ir/diagnostics.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "fmt/format.h"

namespace tdsl::ir {
namespace {

constexpr int kTabWidth = 4;
constexpr int kContext = 100;  // Of a longer line, the characters shown on each side of the caret.

std::string Prefix(const Location& location) {
  if (!location.file) return "";
  if (location.line == 0) return location.file->path + ": ";
  return fmt::format("{}:{}:{}: ", location.file->path, location.line, location.column);
}

std::optional<std::string_view> LineAt(const Location& location) {
  if (!location.file || location.file->text.empty()) return std::nullopt;
  int number = 0;
  for (std::string_view line : absl::StrSplit(location.file->text, '\n')) {
    if (++number == location.line) return absl::StripSuffix(line, "\r");
  }
  return std::nullopt;
}

// Removes one UTF-8 character from the front of `text`.
std::string_view TakeCharacter(std::string_view& text) {
  size_t size = 1;
  while (size < text.size() && (text[size] & 0xC0) == 0x80) ++size;
  std::string_view character = text.substr(0, size);
  text.remove_prefix(size);
  return character;
}

// The terminal columns that a character takes: fmt pads by that measure.
size_t Width(std::string_view character) {
  return 2 - (fmt::formatted_size("{:2}", character) - character.size());
}

std::string Excerpt(const Location& location, std::string_view line) {
  std::string text;
  std::string marks;
  int column = 1;
  for (; !line.empty() && column < location.column - kContext; ++column) TakeCharacter(line);
  if (column > 1) text = "...", marks = "   ";
  for (; !line.empty() && column <= location.column + kContext; ++column) {
    std::string_view character = TakeCharacter(line);
    size_t width = Width(character);
    if (absl::ascii_iscntrl(character[0])) {
      width = character == "\t" ? kTabWidth - marks.size() % kTabWidth : 1;
      text.append(width, ' ');
    } else {
      text += character;
    }
    const int offset = column - location.column;
    marks.append(width, offset >= 0 && offset < location.length ? '~' : ' ');
    if (offset == 0) marks[marks.size() - width] = '^';
  }
  if (column <= location.column) marks += '^';
  if (!line.empty()) text += "...";
  const std::string number = fmt::format("{:5}", location.line);
  return fmt::format("\n{} | {}\n{:{}} | {}", number, text, "", number.size(),
                     absl::StripTrailingAsciiWhitespace(marks));
}

// Insertions, deletions, replacements and swaps of neighbours.
int EditDistance(std::string_view a, std::string_view b) {
  std::vector<int> older(b.size() + 1);
  std::vector<int> previous(b.size() + 1);
  std::vector<int> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(row);
    row[0] = static_cast<int>(i);
    for (size_t j = 1; j <= b.size(); ++j) {
      const int replace = previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, replace});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string Render(const Diagnostic& diagnostic) {
  std::string text = fmt::format("{}error: {}", Prefix(diagnostic.location), diagnostic.message);
  if (auto line = LineAt(diagnostic.location)) text += Excerpt(diagnostic.location, *line);
  for (const Note& note : diagnostic.notes) {
    text += fmt::format("\n{}note: {}", Prefix(note.location), note.message);
  }
  return text;
}

void Diagnostics::Error(Location location, std::string message, std::vector<Note> notes) {
  ++count_;
  const bool repeated = std::ranges::any_of(shown_, [&](const Diagnostic& earlier) {
    return earlier.location.file == location.file && earlier.location.line == location.line &&
           earlier.location.column == location.column && earlier.message == message;
  });
  if (repeated) return;
  if (shown_.size() == kMaxShown) {
    truncated_ = true;
    return;
  }
  shown_.push_back({std::move(location), std::move(message), std::move(notes)});
}

absl::Status Diagnostics::ToStatus() const {
  if (shown_.empty()) return absl::OkStatus();
  auto place = [&](const Diagnostic& diagnostic) {
    const Location& location = diagnostic.location;
    auto first_in_file = std::ranges::find(
        shown_, location.file, [](const Diagnostic& other) { return other.location.file; });
    return std::tuple(first_in_file, location.line, location.column);
  };
  std::vector<Diagnostic> sorted = shown_;
  std::ranges::stable_sort(sorted, {}, place);
  std::vector<std::string> texts(sorted.size());
  std::ranges::transform(sorted, texts.begin(), Render);
  if (truncated_) texts.push_back(fmt::format("note: only {} errors are shown", kMaxShown));
  return absl::InvalidArgumentError(absl::StrJoin(texts, "\n"));
}

std::string SuggestNearest(std::string_view name, std::span<const std::string> candidates) {
  constexpr size_t kLongestCompared = 100;
  if (name.size() > kLongestCompared) return "";
  const std::string lower = absl::AsciiStrToLower(name);
  // A one-letter name is near every other, so only its case is corrected.
  const int allowed = static_cast<int>(name.size() + 1) / 3;
  std::optional<std::pair<int, std::string_view>> best;
  for (const std::string& candidate : candidates) {
    if (std::abs(std::ssize(candidate) - std::ssize(name)) > allowed) continue;
    const std::pair<int, std::string_view> match(
        EditDistance(lower, absl::AsciiStrToLower(candidate)), candidate);
    if (match.first <= allowed && (!best || match < *best)) best = match;
  }
  return best ? fmt::format("; did you mean '{}'?", best->second) : "";
}

}  // namespace tdsl::ir
