#include "runtime/host/api.h"

#include <string>
#include <utility>

namespace tdsl {
namespace {

thread_local std::string last_error;

}  // namespace

int Report(Status status) {
  if (!status.ok()) last_error = std::move(status.message);
  return status.code;
}

const char* LastError() { return last_error.c_str(); }

}  // namespace tdsl
