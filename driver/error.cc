#include "driver/error.h"

#include <string_view>

#include "absl/strings/cord.h"

namespace tdsl::driver {
namespace {

constexpr std::string_view kDiagnostic = "tdsl/diagnostic";

}  // namespace

absl::Status AsDiagnostic(absl::Status status) {
  status.SetPayload(kDiagnostic, absl::Cord());
  return status;
}

std::string DescribeFailure(const absl::Status& status) {
  // The interpreter aborts at a failed check.
  if (status.GetPayload(kDiagnostic).has_value() || absl::IsAborted(status)) {
    return std::string(status.message());
  }
  return fmt::format("tdsl: error: {}", status.message());
}

}  // namespace tdsl::driver
