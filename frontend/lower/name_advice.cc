#include "frontend/lower/name_advice.h"

#include <utility>

#include "absl/strings/match.h"
#include "fmt/format.h"
#include "frontend/lower/builtins/builtins.h"
#include "ir/diagnostics.h"
#include "stdlib/stdlib.h"

namespace tdsl::frontend {
namespace {

// NumPy's and PyTorch's names for built-ins, where the nearest spelling would mislead.
constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {
    {"absolute", "abs"},
    {"arccos", "acos"},
    {"arccosh", "acosh"},
    {"arcsin", "asin"},
    {"arcsinh", "asinh"},
    {"arctan", "atan"},
    {"arctan2", "atan2"},
    {"arctanh", "atanh"},
    {"array", "asarray"},
    {"cat", "concat"},
    {"dot", "matmul"},
    {"flatten", "ravel"},
    {"gather", "take_along_axis"},
    {"mod", "remainder"},
    {"unsqueeze", "expand_dims"},
};

}  // namespace

std::string AdviceForUnknown(std::string_view name, std::vector<std::string> declared) {
  if (ir::SuggestNearest(name, declared).empty()) {
    for (const auto& [other, builtin] : kOtherNames) {
      if (other == name) return fmt::format("; did you mean '{}'?", builtin);
    }
    for (const auto& [file, text] : stdlib::Files()) {
      if (absl::StrContains(text, fmt::format("\nfn {}(", name)) ||
          absl::StrContains(text, fmt::format("\nfn {}<", name))) {
        return fmt::format("; module '{}' has one", file.substr(0, file.find('.')));
      }
    }
  }
  for (std::string& builtin : BuiltinNames()) declared.push_back(std::move(builtin));
  return ir::SuggestNearest(name, declared);
}

}  // namespace tdsl::frontend
