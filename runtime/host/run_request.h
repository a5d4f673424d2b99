// How `tdsl run` calls a library that it has loaded. Free of CUDA types and of the C++ library's,
// because the two sides may come from different compilers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tdsl {

// One rank's shard of a tensor, dense, in host memory.
struct HostShard {
  void* data;
  size_t bytes;
};

enum class RunEvent : uint8_t {
  kContextsCreated,  // Nothing else has been allocated yet.
  kBeforeLastCall,
  kAfterLastCall,
};

struct RunRequest {
  const char* entry;  // The export's name in the source.
  int inputs;
  int outputs;
  // For each rank in turn, its inputs and then its outputs. Rank r runs on device r.
  const HostShard* shards;
  // The first call launches directly, the second records graphs, and later ones only replay them.
  // Outputs are overwritten with a junk pattern before each.
  int calls = 1;

  // If set, it is called on the caller's thread while every device is idle. `workspace_bytes` is
  // what each context has allocated besides its arena.
  void (*observe)(void* observer, RunEvent event, size_t workspace_bytes) = nullptr;
  void* observer = nullptr;
};

// Exported as "tdsl_run". Gives null, or why it failed: text that lasts until the thread's next
// call.
using RunFunction = const char* (*)(const RunRequest* request);

}  // namespace tdsl
