#include "runtime/host/runner.h"

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/host/api.h"
#include "runtime/host/owned.h"

namespace tdsl {
namespace {

constexpr int kJunk = 0xFF;  // NaN in every float type.

// Each step leaves the rank's device idle.
class Rank {
 public:
  Rank(const RunRequest& request, int rank) : inputs_(request.inputs) {
    const size_t count = request.inputs + request.outputs;
    shards_ = {request.shards + rank * count, count};
  }

  Status CopyIn() {
    TDSL_TRY(cudaStreamCreateWithFlags, stream_.out(), cudaStreamNonBlocking);
    for (const HostShard& shard : shards_) {
      DeviceMemory& memory = memory_.emplace_back();
      if (shard.bytes > 0) TDSL_TRY(cudaMalloc, memory.out(), shard.bytes);
      tensors_.push_back(memory.get());
    }
    return ForEachShard(0, inputs_, [&](void* device, const HostShard& host) {
      return TDSL_VENDOR(cudaMemcpyAsync, device, host.data, host.bytes, cudaMemcpyHostToDevice,
                         stream_.get());
    });
  }

  Status SpoilOutputs() {
    return ForEachShard(inputs_, shards_.size(), [&](void* device, const HostShard& host) {
      return TDSL_VENDOR(cudaMemsetAsync, device, kJunk, host.bytes, stream_.get());
    });
  }

  Status Call(const EntryPoint& entry, Context& context) {
    const int code = entry.call(&context, tensors_.data(), stream_.get());
    if (code != Status::kOk) return {static_cast<Status::Code>(code), LastError()};
    return TDSL_VENDOR(cudaStreamSynchronize, stream_.get());
  }

  Status CopyOut() {
    return ForEachShard(inputs_, shards_.size(), [&](void* device, const HostShard& host) {
      return TDSL_VENDOR(cudaMemcpyAsync, host.data, device, host.bytes, cudaMemcpyDeviceToHost,
                         stream_.get());
    });
  }

  Status Release() {
    memory_.clear();
    stream_ = {};
    return {};
  }

 private:
  template <typename Work>
  Status ForEachShard(size_t begin, size_t end, Work work) {
    for (size_t i = begin; i < end; ++i) {
      if (shards_[i].bytes > 0) TDSL_RETURN_IF_ERROR(work(tensors_[i], shards_[i]));
    }
    return TDSL_VENDOR(cudaStreamSynchronize, stream_.get());
  }

  size_t inputs_;
  std::span<const HostShard> shards_;
  Stream stream_;
  std::vector<DeviceMemory> memory_;
  std::vector<void*> tensors_;
};

Status RunOn(std::span<Context* const> contexts, const RunRequest& request,
             const EntryPoint& entry) {
  std::vector<Rank> ranks;
  ranks.reserve(contexts.size());
  for (const Context* context : contexts) ranks.emplace_back(request, context->rank);
  const auto on_all = [&](Status (Rank::*step)()) {
    return ForEachRank(contexts, [&](Context& context) { return (ranks[context.rank].*step)(); });
  };
  const auto announce = [&](RunEvent event) {
    if (request.observe == nullptr) return;
    request.observe(request.observer, event, contexts[0]->workspace_bytes);
  };
  const auto run = [&]() -> Status {
    announce(RunEvent::kContextsCreated);
    TDSL_RETURN_IF_ERROR(on_all(&Rank::CopyIn));
    for (int left = request.calls; left > 0; --left) {
      TDSL_RETURN_IF_ERROR(on_all(&Rank::SpoilOutputs));
      if (left == 1) announce(RunEvent::kBeforeLastCall);
      TDSL_RETURN_IF_ERROR(ForEachRank(
          contexts, [&](Context& context) { return ranks[context.rank].Call(entry, context); }));
    }
    announce(RunEvent::kAfterLastCall);
    return on_all(&Rank::CopyOut);
  };
  const Status status = run();
  const Status released = on_all(&Rank::Release);
  return status.ok() ? released : status;
}

Status Run(const RunRequest& request, const Program& program, std::span<const EntryPoint> entries) {
  const auto entry = std::ranges::find(entries, std::string_view(request.entry), &EntryPoint::name);
  if (entry == entries.end()) {
    return {Status::kInvalidArgument, std::string("there is no export '") + request.entry + "'"};
  }
  std::vector<Context*> contexts(program.mesh.Size());
  TDSL_RETURN_IF_ERROR(CreateContexts(program, nullptr, contexts.data()));
  const Status status = RunOn(contexts, request, *entry);
  const Status destroyed = DestroyContexts(contexts);
  return status.ok() ? destroyed : status;
}

}  // namespace

const char* Serve(const RunRequest& request, const Program& program,
                  std::initializer_list<EntryPoint> entries) {
  return Report(Run(request, program, entries)) == Status::kOk ? nullptr : LastError();
}

}  // namespace tdsl
