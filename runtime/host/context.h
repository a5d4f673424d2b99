// What a rank keeps between calls.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/host/graph_cache.h"
#include "runtime/host/mesh.h"
#include "runtime/host/owned.h"
#include "runtime/host/program.h"
#include "runtime/host/status.h"

namespace tdsl {

struct Blas;
struct Communicators;

// Destroy it on its device, when its work is done.
struct Context {
  const Program& program;
  int rank;
  int device;
  Coordinates coordinates;

  DeviceMemory arena;
  size_t workspace_bytes = 0;  // Allocated for libraries, besides the arena.
  // Shared pointers, because they can delete a type that is not defined here.
  std::shared_ptr<Communicators> communicators;
  std::shared_ptr<Blas> blas;
  GraphCache graphs;
  // For timing. A call that is recorded reaches marks[n], if there is one, after n of its steps.
  std::vector<Event> marks;
};

// Runs `work` on the context's device, and leaves the thread's current device as it was.
Status OnDevice(const Context& context, const std::function<Status()>& work);

// Runs `work` on each context's device, all at once, a thread for each. Gives the first failure.
Status ForEachRank(std::span<Context* const> contexts, const std::function<Status(Context&)>& work);

}  // namespace tdsl
