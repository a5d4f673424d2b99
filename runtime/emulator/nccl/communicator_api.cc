// NCCL's calls that make, inspect and end communicators.
#include <nccl.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "runtime/emulator/machine/handles.h"
#include "runtime/emulator/nccl/communicator.h"

namespace tdsl::emulator {
namespace {

struct Member {
  int color;
  int key;
  int parent_rank;
  int device;

  auto operator<=>(const Member&) const = default;
};

// The ranks that meet to make communicators: one for each color, ordered by key.
struct Meeting {
  int expected;
  std::vector<Member> members;
  std::map<int, std::shared_ptr<Clique>> cliques;
};

// A meeting is named by a unique id's number, or by the address of the clique that it splits.
std::map<uintptr_t, std::weak_ptr<Meeting>> open_meetings;

// Empty if `member` may join.
std::string FindConflict(const Meeting& meeting, int ranks, const Member& member) {
  if (meeting.expected != ranks) {
    return Text("one rank expects ", meeting.expected, " ranks and another ", ranks);
  }
  for (const Member& other : meeting.members) {
    if (other.parent_rank == member.parent_rank) {
      return Text("two callers are rank ", member.parent_rank);
    }
    if (other.device == member.device) {
      return Text("ranks ", other.parent_rank, " and ", member.parent_rank, " share a device");
    }
  }
  return "";
}

// Waits for all `ranks` callers. `*comm` stays null for a member with no color.
ncclResult_t Meet(Call& call, uintptr_t name, int ranks, const Member& member, bool blocking,
                  ncclComm_t* comm) {
  std::shared_ptr<Meeting> meeting = open_meetings[name].lock();
  if (!meeting) open_meetings[name] = meeting = std::make_shared<Meeting>(ranks);
  if (const std::string conflict = FindConflict(*meeting, ranks, member); !conflict.empty()) {
    return Misuse(call, conflict);
  }
  std::vector<Member>& members = meeting->members;
  members.push_back(member);
  const auto complete = [&] { return std::ssize(members) == ranks; };
  if (complete()) open_meetings.erase(name);
  if (call.WaitUntil(complete) != cudaSuccess) return ncclUnhandledCudaError;
  if (member.color == NCCL_SPLIT_NOCOLOR) return ncclSuccess;

  std::shared_ptr<Clique>& clique = meeting->cliques[member.color];
  if (!clique) {
    clique = std::make_shared<Clique>(std::ranges::count(members, member.color, &Member::color));
  }
  const auto rank = std::ranges::count_if(
      members, [&](const Member& other) { return other.color == member.color && other < member; });
  *comm = Handles<ncclComm>::Add(
      std::make_shared<ncclComm>(clique, static_cast<int>(rank), member.device, blocking));
  return ncclSuccess;
}

bool IsBlocking(Call& call, const ncclConfig_t* config, bool by_default) {
  if (config == nullptr) return by_default;
  if (config->magic != NCCL_API_MAGIC) Misuse(call, "the config lacks NCCL_CONFIG_INITIALIZER");
  return config->blocking == NCCL_CONFIG_UNDEF_INT ? by_default : config->blocking != 0;
}

std::shared_ptr<ncclComm> FindLive(Call& call, ncclComm_t handle) {
  std::shared_ptr<ncclComm> comm = Handles<ncclComm>::Find(handle);
  if (!comm) Misuse(call, "the communicator was destroyed or never created");
  return comm;
}

}  // namespace

std::shared_ptr<ncclComm> FindReady(Call& call, ncclComm_t handle) {
  std::shared_ptr<ncclComm> comm = FindLive(call, handle);
  if (!comm || !comm->in_progress) return comm;
  Misuse(call, "the communicator's last call is in progress: poll ncclCommGetAsyncError first");
  return nullptr;
}

extern "C" {

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr const char* kDescriptions[] = {
      "no error",         "unhandled CUDA error", "system error", "internal error",
      "invalid argument", "invalid usage",        "remote error", "in progress"};
  return result < ncclNumResults ? kDescriptions[result] : "unknown result";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return Call(__func__).error_message(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  static uintptr_t last_number = 0;
  const Call call(__func__);
  *uniqueId = {};
  std::memcpy(uniqueId->internal, &++last_number, sizeof(last_number));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
  Call call(__func__);
  *comm = nullptr;
  if (rank < 0 || rank >= nranks) return Misuse(call, "rank ", rank, " is not below ", nranks);
  uintptr_t number = 0;
  std::memcpy(&number, commId.internal, sizeof(number));
  const ncclResult_t result = Meet(call, number, nranks, {0, rank, rank, call.device()},
                                   IsBlocking(call, config, true), comm);
  return result == ncclSuccess ? (*comm)->Succeed() : result;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  return ncclCommInitRankConfig(comm, nranks, commId, rank, nullptr);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm,
                           ncclConfig_t* config) {
  Call call(__func__);
  *newcomm = nullptr;
  const auto parent = FindReady(call, comm);
  if (!parent) return ncclInvalidUsage;
  const ncclResult_t result =
      Meet(call, reinterpret_cast<uintptr_t>(parent->clique.get()), parent->clique->size(),
           {color, key, parent->rank, parent->device}, IsBlocking(call, config, parent->blocking),
           newcomm);
  return result == ncclSuccess ? parent->Succeed() : result;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  Call call(__func__);
  if (!FindLive(call, comm)) return ncclInvalidArgument;
  comm->in_progress = false;
  *asyncError = ToNccl(call.status());
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  Call call(__func__);
  if (!FindReady(call, comm)) return ncclInvalidUsage;
  *count = comm->clique->size();
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  Call call(__func__);
  if (!FindReady(call, comm)) return ncclInvalidUsage;
  *rank = comm->rank;
  return ncclSuccess;
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  Call call(__func__);
  if (!FindReady(call, comm)) return ncclInvalidUsage;
  *device = comm->device;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  Call call(__func__);
  const auto found = FindReady(call, comm);
  if (!found) return ncclInvalidUsage;
  Handles<ncclComm>::Remove(comm);
  call.SynchronizeDevice(found->device);
  if (found.use_count() > 1) {
    return Misuse(call, "a graph still uses the communicator, and NCCL would wait for it forever");
  }
  return ToNccl(call.status());
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  Call call(__func__);
  if (!FindLive(call, comm)) return ncclInvalidArgument;
  comm->aborted = true;
  comm->clique->Withdraw(comm->rank);
  Handles<ncclComm>::Remove(comm);
  return ncclSuccess;
}

}  // extern "C"

}  // namespace tdsl::emulator
