#pragma once

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "fmt/format.h"

namespace tdsl::driver {

template <typename... Args>
absl::Status Error(fmt::format_string<Args...> format, Args&&... args) {
  return absl::FailedPreconditionError(fmt::format(format, std::forward<Args>(args)...));
}

// Marks a failure whose message already reads "file:line:col: error: ...".
absl::Status AsDiagnostic(absl::Status status);

// A failure as the user sees it.
std::string DescribeFailure(const absl::Status& status);

}  // namespace tdsl::driver
