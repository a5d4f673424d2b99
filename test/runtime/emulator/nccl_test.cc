#include <nccl.h>

#include <chrono>
#include <cmath>
#include <functional>
#include <thread>
#include <vector>

#include "test/runtime/emulator/machine_fixture.h"

namespace tdsl::emulator {
namespace {

using std::chrono::milliseconds;
using testing::ElementsAre;

struct Rank {
  int rank;
  ncclComm_t comm;
  cudaStream_t stream;
};

constexpr milliseconds kShortPatience{500};

// Runs `body` on a thread for each rank of a fresh machine, and waits for its stream.
void OnRanks(int ranks, const std::function<void(const Rank&)>& body,
             milliseconds patience = Options{}.patience) {
  Reset({.devices = ranks, .patience = patience});
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&body, id, ranks, rank] {
      Rank self{rank};
      cudaSetDevice(rank);
      cudaStreamCreate(&self.stream);
      if (ncclCommInitRank(&self.comm, ranks, id, rank) == ncclSuccess) body(self);
      cudaStreamSynchronize(self.stream);
    });
  }
}

void ExpectTraffic(int device, int collectives, int bytes_sent) {
  EXPECT_EQ(ReadCounters(device).collectives, collectives);
  EXPECT_EQ(ReadCounters(device).bytes_sent, bytes_sent);
}

TEST(NcclTest, AllReduce) {
  OnRanks(3, [](const Rank& self) {
    const int* x = Upload<int>({self.rank + 1, -self.rank});
    int* out = Allocate<int>(8);
    for (const ncclRedOp_t op : {ncclSum, ncclProd, ncclMax, ncclMin}) {
      ncclAllReduce(x, out + 2 * op, 2, ncclInt32, op, self.comm, self.stream);
    }
    EXPECT_THAT(Download(out, 8), ElementsAre(6, -3, 6, 0, 3, 0, 1, -2));
  });
  ExpectTraffic(1, 4, 4 * (2 * 2 * 8 / 3));
}

TEST(NcclTest, ReducesInRankOrderInTheBuffersType) {
  OnRanks(3, [](const Rank& self) {
    auto* x = Upload<__nv_bfloat16>({self.rank == 0 ? 256.0F : 1.0F});
    ncclAllReduce(x, x, 1, ncclBfloat16, ncclSum, self.comm, self.stream);
    EXPECT_EQ(static_cast<float>(Download(x, 1)[0]), 256);
  });
}

TEST(NcclTest, MaxAndMinDropNan) {
  OnRanks(2, [](const Rank& self) {
    float* x = Upload<float>({self.rank == 0 ? NAN : 1, self.rank == 0 ? 2 : NAN});
    ncclAllReduce(x, x, 1, ncclFloat32, ncclMax, self.comm, self.stream);
    ncclAllReduce(x + 1, x + 1, 1, ncclFloat32, ncclMin, self.comm, self.stream);
    EXPECT_THAT(Download(x, 2), ElementsAre(1, 2));
  });
}

TEST(NcclTest, ReduceScatterAndAllGatherInPlace) {
  OnRanks(3, [](const Rank& self) {
    int* x = Upload<int>({self.rank, 10 * self.rank, 100 * self.rank});
    ncclReduceScatter(x, x + self.rank, 1, ncclInt32, ncclSum, self.comm, self.stream);
    ncclAllGather(x + self.rank, x, 1, ncclInt32, self.comm, self.stream);
    EXPECT_THAT(Download(x, 3), ElementsAre(3, 30, 300));
  });
  ExpectTraffic(0, 2, 2 * 8);
}

TEST(NcclTest, AllToAll) {
  OnRanks(3, [](const Rank& self) {
    const int base = 10 * self.rank;
    int* out = Allocate<int>(3);
    ncclAlltoAll(Upload<int>({base, base + 1, base + 2}), out, 1, ncclInt32, self.comm,
                 self.stream);
    EXPECT_THAT(Download(out, 3), ElementsAre(self.rank, 10 + self.rank, 20 + self.rank));
  });
  ExpectTraffic(2, 1, 8);
}

void PassRoundTheRing(const Rank& self, const int* x, int* out) {
  ncclSend(x, 1, ncclInt32, (self.rank + 1) % 4, self.comm, self.stream);
  ncclRecv(out, 1, ncclInt32, (self.rank + 3) % 4, self.comm, self.stream);
}

TEST(NcclTest, AGroupOfSendsAndReceivesCountsOnce) {
  OnRanks(4, [](const Rank& self) {
    const int* x = Upload<int>({self.rank});
    int* out = Allocate<int>(1);
    ncclGroupStart();
    PassRoundTheRing(self, x, out);
    ncclGroupEnd();
    EXPECT_THAT(Download(out, 1), ElementsAre((self.rank + 3) % 4));
  });
  ExpectTraffic(3, 1, 4);
}

TEST(NcclTest, UngroupedSendsDeadlock) {
  OnRanks(4, [](const Rank& self) { PassRoundTheRing(self, Allocate<int>(1), Allocate<int>(1)); });
  EXPECT_STOPPED_BY("deadlock");
  EXPECT_STOPPED_BY("device 3 is in ncclSend(1 x ncclInt32, peer 0)");
}

TEST(NcclTest, SplitsByColorAndOrdersByKey) {
  OnRanks(5, [](const Rank& self) {
    ncclComm_t part = nullptr;
    const int color = self.rank == 4 ? NCCL_SPLIT_NOCOLOR : self.rank % 2;
    ncclCommSplit(self.comm, color, -self.rank, &part, nullptr);
    EXPECT_EQ(ncclCommDestroy(self.comm), ncclSuccess);
    ASSERT_EQ(part == nullptr, self.rank == 4);
    if (part == nullptr) return;
    int rank = -1;
    ncclCommUserRank(part, &rank);
    EXPECT_EQ(rank, 1 - self.rank / 2);
    int* out = Allocate<int>(2);
    ncclAllGather(Upload<int>({self.rank}), out, 1, ncclInt32, part, self.stream);
    EXPECT_THAT(Download(out, 2), ElementsAre(color + 2, color));
  });
}

TEST(NcclTest, CollectivesInAnotherOrderAcrossCommunicatorsDeadlock) {
  OnRanks(2, [](const Rank& self) {
    ncclComm_t comms[] = {self.comm, nullptr};
    ncclCommSplit(self.comm, 0, 0, &comms[1], nullptr);
    int* x = Allocate<int>(1);
    ncclAllReduce(x, x, 1, ncclInt32, ncclSum, comms[self.rank], self.stream);
    ncclAllReduce(x, x, 1, ncclInt32, ncclSum, comms[1 - self.rank], self.stream);
  });
  EXPECT_STOPPED_BY("deadlock");
}

TEST(NcclTest, ARankThatNeverCallsIsAnErrorForAPollingRank) {
  const auto body = [](const Rank& self) {
    if (self.rank == 1) return;
    int* x = Allocate<int>(1);
    ncclAllReduce(x, x, 1, ncclInt32, ncclSum, self.comm, self.stream);
    while (cudaStreamQuery(self.stream) == cudaErrorNotReady) {
    }
    ncclResult_t state = ncclSuccess;
    ncclCommGetAsyncError(self.comm, &state);
    EXPECT_NE(state, ncclSuccess);
    EXPECT_EQ(ncclGetLastError(self.comm), LastError());
  };
  OnRanks(2, body, kShortPatience);
  EXPECT_STOPPED_BY("deadlock");
}

TEST(NcclTest, ASplitNeedsEveryRank) {
  const auto body = [](const Rank& self) {
    ncclComm_t part = nullptr;
    if (self.rank == 0) ncclCommSplit(self.comm, 0, 0, &part, nullptr);
  };
  OnRanks(2, body, kShortPatience);
  EXPECT_STOPPED_BY("deadlock");
}

TEST(NcclTest, AbortReleasesAWaitingStream) {
  OnRanks(2, [](const Rank& self) {
    if (self.rank == 1) return;
    int* x = Allocate<int>(1);
    ncclAllReduce(x, x, 1, ncclInt32, ncclSum, self.comm, self.stream);
    EXPECT_EQ(cudaStreamQuery(self.stream), cudaErrorNotReady);
    ncclCommAbort(self.comm);
  });
  EXPECT_EQ(LastError(), "");
}

TEST(NcclTest, ReplaysInAGraphThatMustGoBeforeTheCommunicator) {
  OnRanks(2, [](const Rank& self) {
    int* x = Upload<int>({1});
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    cudaStreamBeginCapture(self.stream, cudaStreamCaptureModeThreadLocal);
    ncclAllReduce(x, x, 1, ncclInt32, ncclSum, self.comm, self.stream);
    cudaStreamEndCapture(self.stream, &graph);
    cudaGraphInstantiate(&executable, graph);
    for (int i = 0; i < 3; ++i) cudaGraphLaunch(executable, self.stream);
    EXPECT_THAT(Download(x, 1), ElementsAre(8));
    // No rank stops the machine before both have read their result.
    ncclAllReduce(x, x, 1, ncclInt32, ncclSum, self.comm, self.stream);
    ncclCommDestroy(self.comm);
  });
  EXPECT_STOPPED_BY("a graph still uses the communicator");
}

TEST(NcclTest, ANonBlockingCommunicatorMustBePolled) {
  Reset({});
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comm = nullptr;
  ncclResult_t state = ncclInProgress;
  int* x = Allocate<int>(1);
  EXPECT_EQ(ncclCommInitRankConfig(&comm, 1, id, 0, &config), ncclInProgress);
  ncclCommGetAsyncError(comm, &state);
  EXPECT_EQ(state, ncclSuccess);
  EXPECT_EQ(ncclAllReduce(x, x, 1, ncclInt32, ncclSum, comm, nullptr), ncclInProgress);
  EXPECT_EQ(ncclAllReduce(x, x, 1, ncclInt32, ncclSum, comm, nullptr), ncclInvalidUsage);
  EXPECT_STOPPED_BY("poll ncclCommGetAsyncError");
}

TEST(NcclTest, RanksCannotShareADevice) {
  Reset({.devices = 2});
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  const auto join = [&](int rank) {
    ncclComm_t comm = nullptr;
    EXPECT_NE(ncclCommInitRank(&comm, 2, id, rank), ncclSuccess);
  };
  const std::jthread other(join, 1);
  join(0);
  EXPECT_STOPPED_BY("share a device");
}

struct Mistake {
  // Run by two ranks, on a buffer of four ints.
  void (*make)(const Rank&, int*);
  const char* message;
};

constexpr Mistake kMistakes[] = {
    {[](const Rank& r, int* x) {
       ncclAllReduce(x, x, 1 + r.rank, ncclInt32, ncclSum, r.comm, r.stream);
     },
     "rank 0 calls ncclAllReduce(1 x ncclInt32, ncclSum) but rank 1 calls ncclAllReduce(2 x"},
    {[](const Rank& r, int* x) {
       ncclAllReduce(x, x, 1, r.rank ? ncclInt32 : ncclFloat32, ncclSum, r.comm, r.stream);
     },
     "mismatched"},
    {[](const Rank& r, int* x) {
       ncclAllReduce(x, x, 1, ncclInt32, r.rank ? ncclMax : ncclSum, r.comm, r.stream);
     },
     "mismatched"},
    {[](const Rank& r, int* x) {
       (r.rank ? ncclAllGather : ncclAlltoAll)(x, x + 2, 1, ncclInt32, r.comm, r.stream);
     },
     "mismatched"},
    {[](const Rank& r, int* x) {
       r.rank ? ncclSend(x, 1, ncclInt32, 0, r.comm, r.stream)
              : ncclRecv(x, 2, ncclInt32, 1, r.comm, r.stream);
     },
     "mismatched"},
    {[](const Rank& r, int* x) { ncclAllGather(x, x, 1, ncclInt32, r.comm, r.stream); },
     "in-place"},
    {[](const Rank& r, int* x) { ncclAlltoAll(x, x, 1, ncclInt32, r.comm, r.stream); }, "in-place"},
    {[](const Rank& r, int* x) { ncclAllGather(x, x + 3, 1, ncclInt32, r.comm, r.stream); },
     "writes 8 bytes out of bounds"},
    {[](const Rank& r, int* x) { ncclSend(x + 1, 1, ncclInt64, 0, r.comm, r.stream); },
     "misaligned"},
    {[](const Rank& r, int* x) { ncclSend(x, 1, ncclInt32, 2, r.comm, r.stream); }, "peer 2"},
    {[](const Rank& r, int* x) {
       ncclGroupStart();
       ncclSend(x, 1, ncclInt32, 1 - r.rank, r.comm, r.stream);
       ncclRecv(x, 1, ncclInt32, 1 - r.rank, r.comm, r.stream);
       ncclGroupEnd();
     },
     "uses in the same group"},
    {[](const Rank&, int*) { ncclGroupEnd(); }, "no group is open"},
    {[](const Rank& r, int* x) {
       ncclCommDestroy(r.comm);
       ncclAllReduce(x, x, 1, ncclInt32, ncclSum, r.comm, r.stream);
     },
     "the communicator was destroyed"},
};

TEST(NcclTest, RefusesBreachesOfTheRules) {
  for (const auto& [mistake, message] : kMistakes) {
    OnRanks(2, [&](const Rank& self) { mistake(self, Allocate<int>(4)); });
    EXPECT_STOPPED_BY(message);
  }
}

}  // namespace
}  // namespace tdsl::emulator
