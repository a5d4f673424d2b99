// What a kernel needs to report a failed run-time check.
#pragma once

#include <cstdint>

namespace tdsl {

// A context's first failed check, in device memory. It stays until Synchronize reports it.
struct CheckRecord {
  unsigned long long message;  // The host's address of the text, or 0. It has atomicCAS's type.
  int64_t numbers[2];
  unsigned long long anywhere;  // The largest `message` among ranks, while they compare notes.
};

// One check in the source.
struct Site {
  CheckRecord* record;
  const char* message;  // In host memory: "file:line:col: error: index {0} is past {1}".
};

}  // namespace tdsl
