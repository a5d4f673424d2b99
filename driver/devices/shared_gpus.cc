// NCCL refuses two ranks on one GPU of one host. So each rank is a process that claims to be a host
// of its own, and they talk over the loopback interface.
#include "driver/devices/shared_gpus.h"

#include <dlfcn.h>
#include <nccl.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "driver/devices/runner.h"
#include "driver/error.h"
#include "driver/io/children.h"

// This program links no vendor library, so it calls the ones that the built library brought in.
#define TDSL_FROM(library, function) \
  reinterpret_cast<decltype(&(function))>(dlsym(library, #function))

namespace tdsl::driver {
namespace {

constexpr std::chrono::milliseconds kPollingInterval{1};

// Rank 0 fills it in for the others.
struct Invitation {
  ncclUniqueId id;
  std::atomic<bool> ready;
};

absl::Status NcclStatus(void* library, int rank, ncclResult_t result) {
  if (result == ncclSuccess) return absl::OkStatus();
  return Error("rank {}: {}: {}", rank, TDSL_FROM(library, ncclGetErrorString)(result),
               TDSL_FROM(library, ncclGetLastError)(nullptr));
}

// Null if the program does not use NCCL.
absl::StatusOr<ncclComm_t> Join(void* library, int rank, int ranks, Invitation& invitation) {
  const auto init = TDSL_FROM(library, ncclCommInitRank);
  ncclComm_t world = nullptr;
  if (init == nullptr) return world;
  setenv("NCCL_HOSTID", fmt::format("tdsl-rank-{}", rank).c_str(), /*replace=*/1);
  setenv("NCCL_NET", "Socket", /*replace=*/1);
  setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/1);
  if (rank == 0) {
    ABSL_RETURN_IF_ERROR(
        NcclStatus(library, rank, TDSL_FROM(library, ncclGetUniqueId)(&invitation.id)));
    invitation.ready = true;
  }
  while (!invitation.ready) std::this_thread::sleep_for(kPollingInterval);
  ABSL_RETURN_IF_ERROR(NcclStatus(library, rank, init(&world, ranks, invitation.id, rank)));
  return world;
}

absl::Status UseGpu(void* library, int rank, int gpu) {
  const cudaError_t result = TDSL_FROM(library, cudaSetDevice)(gpu);
  if (result == cudaSuccess) return absl::OkStatus();
  return Error("rank {}: cudaSetDevice: {}", rank, TDSL_FROM(library, cudaGetErrorString)(result));
}

}  // namespace

absl::Status CallOnSharedGpus(void* library, const RunRequest& request, int ranks, int gpus) {
  // The children inherit the inputs, but must write the outputs where we can see them.
  const size_t ports = request.inputs + request.outputs;
  std::vector<HostShard> shards(request.shards, request.shards + ranks * ports);
  std::vector<std::pair<HostShard, std::shared_ptr<char[]>>> outputs;
  for (size_t i = 0; i < shards.size(); ++i) {
    if (i % ports < request.inputs) continue;
    ABSL_ASSIGN_OR_RETURN(const auto shared, ShareWithChildren<char>(shards[i].bytes));
    outputs.emplace_back(shards[i], shared);
    shards[i].data = shared.get();
  }

  ABSL_ASSIGN_OR_RETURN(const auto invitation, ShareWithChildren<Invitation>(1));
  ABSL_RETURN_IF_ERROR(RunInChildren(ranks, [&](int rank) -> absl::Status {
    ABSL_RETURN_IF_ERROR(UseGpu(library, rank, rank % gpus));
    LoneRank lone = {.rank = rank};
    ABSL_ASSIGN_OR_RETURN(lone.world, Join(library, rank, ranks, invitation[0]));
    RunRequest own = request;
    own.shards = shards.data();
    own.lone = &lone;
    ABSL_RETURN_IF_ERROR(CallLibrary(library, own));
    if (lone.world == nullptr) return absl::OkStatus();
    return NcclStatus(library, rank, TDSL_FROM(library, ncclCommDestroy)(lone.world));
  }));
  for (const auto& [shard, shared] : outputs) {
    std::copy_n(shared.get(), shard.bytes, static_cast<char*>(shard.data));
  }
  return absl::OkStatus();
}

}  // namespace tdsl::driver
