// Work in forked copies of this process, which must have only one thread.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "driver/error.h"

namespace tdsl::driver {

// `count` elements, all zero, in which this process sees what its later children write.
template <typename T>
absl::StatusOr<std::shared_ptr<T[]>> ShareWithChildren(size_t count) {
  const size_t bytes = std::max<size_t>(count, 1) * sizeof(T);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return Error("out of memory");
  return std::shared_ptr<T[]>(static_cast<T*>(start),
                              [bytes](T* mapped) { munmap(mapped, bytes); });
}

// Runs work(0) to work(count - 1) at once, each in a child. The first to fail or to die gives the
// status, and the others are then killed. No child outlives this call, or this process.
absl::Status RunInChildren(int count, absl::FunctionRef<absl::Status(int)> work);

}  // namespace tdsl::driver
