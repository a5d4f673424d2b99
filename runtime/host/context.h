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
#include "runtime/host/status.h"

struct ncclComm;

namespace tdsl {

struct Blas;
struct Communicators;
struct Context;

// What a generated library needs of its contexts. NCCL and cuBLASLt come in only through the two
// functions, so that a library without them does not link them.
struct Program {
  Mesh mesh;
  size_t arena_bytes = 0;
  std::vector<Group> groups;  // Those that communicate.
  Status (*connect)(std::span<Context* const> contexts, ncclComm* world) = nullptr;
  Status (*start_blas)(Context& context) = nullptr;
};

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

// These leave null pointers if they fail. Without `devices`, rank r runs on device r.
Status CreateContexts(const Program& program, const int* devices, Context** contexts);
Status CreateContext(const Program& program, int rank, ncclComm* world, Context** context);

// Waits for their devices, and leaves null pointers. Those that are null already are skipped.
Status DestroyContexts(std::span<Context*> contexts);

}  // namespace tdsl
