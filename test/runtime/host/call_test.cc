#include "runtime/host/call.h"

#include <string>
#include <utility>

#include "runtime/host/api.h"
#include "runtime/host/collectives.h"
#include "runtime/host/timing.h"
#include "test/runtime/host/ranks_fixture.h"

namespace tdsl {
namespace {

using testing::ElementsAre;

__global__ void increment(int* value) { ++*value; }

void IncrementTwice(Call& call, int* value) {
  CheckArguments(call, {Output("value", value, 1)});
  Launch(call, increment, 1, 1, value);
  Launch(call, increment, 0, 1, value);
  Launch(call, increment, 1, 1, value);
}

void IncrementAroundASum(Call& call, int* value) {
  Launch(call, increment, 1, 1, value);
  AllReduce(call, {0}, value, value, 1, ncclSum);
  Launch(call, increment, 1, 1, value);
}

int64_t GraphLaunches(int device = 0) { return emulator::ReadCounters(device).graph_launches; }

TEST(Arguments, MustBeAlignedAndNotNullUnlessEmpty) {
  Ranks ranks({});
  const float* x = Allocate<float>(8);
  const auto check = [&](const float* data, size_t elements) {
    return Issue(ranks[0], [&](Call& call) { CheckArguments(call, {Input("x", data, elements)}); });
  };
  EXPECT_THAT(check(x + 4, 4), IsOk());
  EXPECT_THAT(check(nullptr, 0), IsOk());
  EXPECT_THAT(check(nullptr, 1), FailsWith(Status::kInvalidArgument, "'x' is null"));
  EXPECT_THAT(check(x + 2, 4), FailsWith(Status::kInvalidArgument, "'x' is not aligned"));
}

TEST(Arguments, MayOverlapOnlyIfAllAreInputs) {
  Ranks ranks({});
  auto* x = Allocate<float>(64);
  const auto check = [&](float* y) {
    return Issue(ranks[0], [&](Call& call) {
      CheckArguments(call, {Input("a", x + 8, 32), Input("b", x + 12, 4), Output("y", y, 8)});
    });
  };
  EXPECT_THAT(check(x), IsOk());
  EXPECT_THAT(check(x + 40), IsOk());
  for (int offset : {4, 8, 24, 36}) {
    EXPECT_THAT(check(x + offset),
                FailsWith(Status::kInvalidArgument, "'y' is an output, but overlaps 'a'"));
  }
}

TEST(Enqueue, LaunchesNothingAfterAFailure) {
  Ranks ranks({});
  int* values = Upload(std::vector{0, 0});
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_EQ(tdsl::Run(&ranks[0], nullptr, IncrementTwice, values + 1), Status::kInvalidArgument);
    EXPECT_STREQ(LastError(), "'value' is not aligned to 16 bytes");
  }
  EXPECT_THAT(Download(values, 2), ElementsAre(0, 0));
  EXPECT_EQ(tdsl::Run<Context>(nullptr, nullptr, IncrementTwice, values), Status::kInvalidArgument);
}

TEST(Enqueue, ReplaysARepeatedCallEvenOnTheLegacyStream) {
  Ranks ranks({});
  int* value = Upload(std::vector{0});
  for (int calls = 1; calls <= 3; ++calls) {
    ASSERT_EQ(tdsl::Run(&ranks[0], nullptr, IncrementTwice, value), 0) << LastError();
    EXPECT_THAT(Download(value, 1), ElementsAre(2 * calls));
    EXPECT_EQ(GraphLaunches(), calls - 1);
  }
}

void IncrementInALoop(Call& call, int64_t trips, int* value) {
  for (int trip = 0; trip < trips; ++trip) {
    call.GoToStep(1);
    Launch(call, increment, 1, 1, value);
    Launch(call, increment, 0, 1, value);
  }
  call.GoToStep(3);
  Launch(call, increment, 1, 1, value);
}

TEST(Enqueue, MarksEachTripOfEachStepEvenIfItIsEmpty) {
  Ranks ranks({});
  int* value = Upload(std::vector{0});
  const Marks& marks = ranks[0].marks.emplace();
  for (int calls = 0; calls < 3; ++calls) {
    ASSERT_EQ(tdsl::Run(&ranks[0], nullptr, IncrementInALoop, Size{"N", 2, 9}, value), 0);
    cudaDeviceSynchronize();
    EXPECT_THAT(marks.steps, ElementsAre(0, 1, 2, 1, 2, 3));
    float milliseconds = 0;
    EXPECT_EQ(cudaEventElapsedTime(&milliseconds, marks.events[0].get(), marks.events[5].get()),
              cudaSuccess);
  }
}

TEST(Enqueue, KeepsAGraphForEachSizeWithinTheBound) {
  Ranks ranks({});
  int* value = Upload(std::vector{0});
  const auto run = [&](int64_t trips) {
    return tdsl::Run(&ranks[0], nullptr, IncrementInALoop, Size{"N", trips, 9}, value);
  };
  for (int trips : {9, 0, 9, 0}) ASSERT_EQ(run(trips), 0) << LastError();
  EXPECT_EQ(run(-1), Status::kInvalidArgument);
  EXPECT_EQ(run(10), Status::kInvalidArgument);
  EXPECT_STREQ(LastError(), "the size N is 10, but must be from 0 to 9");
  EXPECT_THAT(Download(value, 1), ElementsAre(22));
  EXPECT_EQ(GraphLaunches(), 2);
}

TEST(Timing, TakesEnoughSetsToOverflowTheCacheAndNoMoreThanHaveGraphs) {
  const Ranks ranks({});
  const auto choose = [](size_t bytes) {
    Timing timing = {.most_sets = 1000};
    EXPECT_THAT(ChooseSets(0, bytes, timing), IsOk());
    return std::pair(timing.sets, timing.past_cache);
  };
  EXPECT_EQ(choose(size_t{1} << 30), std::pair(1, true));
  EXPECT_EQ(choose(size_t{40} << 20), std::pair(4, true));
  EXPECT_EQ(choose(0), std::pair(static_cast<int>(GraphCache::kCapacity), false));
}

TEST(Enqueue, ForgetsTheLeastRecentCall) {
  Ranks ranks({});
  int* values = Upload(std::vector<int>(4 * (GraphCache::kCapacity + 1)));
  const auto replays = [&](size_t i) {
    const int64_t before = GraphLaunches();
    EXPECT_EQ(tdsl::Run(&ranks[0], nullptr, IncrementTwice, values + 4 * i), 0) << LastError();
    cudaDeviceSynchronize();
    return GraphLaunches() > before;
  };
  for (size_t i = 0; i < GraphCache::kCapacity; ++i) EXPECT_FALSE(replays(i));
  EXPECT_TRUE(replays(0));
  EXPECT_FALSE(replays(GraphCache::kCapacity));
  EXPECT_TRUE(replays(0));
  EXPECT_FALSE(replays(1));
}

TEST(Enqueue, JoinsTheCallersCapture) {
  Ranks ranks({});
  int* value = Upload(std::vector{0});
  Stream stream;
  Owned<cudaGraph_t, cudaGraphDestroy> graph;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable;
  ASSERT_EQ(cudaStreamCreateWithFlags(stream.out(), cudaStreamNonBlocking), cudaSuccess);
  ASSERT_EQ(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal), cudaSuccess);
  for (int i = 0; i < 3; ++i) {
    ASSERT_EQ(tdsl::Run(&ranks[0], stream.get(), IncrementTwice, value), 0) << LastError();
  }
  ASSERT_EQ(cudaStreamEndCapture(stream.get(), graph.out()), cudaSuccess);
  ASSERT_EQ(cudaGraphInstantiate(executable.out(), graph.get(), 0), cudaSuccess);
  EXPECT_THAT(Download(value, 1), ElementsAre(0));
  ASSERT_EQ(cudaGraphLaunch(executable.get(), stream.get()), cudaSuccess);
  ASSERT_EQ(cudaStreamSynchronize(stream.get()), cudaSuccess);
  EXPECT_THAT(Download(value, 1), ElementsAre(6));
}

TEST(Enqueue, RunsOnTheContextsDeviceAndRestoresTheCallers) {
  Ranks ranks({.mesh = {{2}}});
  cudaSetDevice(1);
  int* value = Upload(std::vector{0});
  cudaSetDevice(0);
  ASSERT_EQ(tdsl::Run(&ranks[1], nullptr, IncrementTwice, value), 0) << LastError();
  int device = -1;
  cudaGetDevice(&device);
  EXPECT_EQ(device, 0);
  ranks.Each([](Context& context) {
    cudaDeviceSynchronize();
    EXPECT_EQ(emulator::ReadCounters(context.device).launches, 2 * context.rank);
  });
}

TEST(Enqueue, LetsOneRankReplayWhileAnotherMisses) {
  Ranks ranks({.mesh = {{2}}, .groups = {{0}}, .connect = Connect});
  ranks.Each([](Context& context) {
    int* value = Upload(std::vector{0});
    for (int expected : {3, 9, 21}) {
      if (context.rank == 1) value = Upload(Download(value, 1));
      ASSERT_EQ(tdsl::Run(&context, nullptr, IncrementAroundASum, value), 0) << LastError();
      EXPECT_THAT(Download(value, 1), ElementsAre(expected));
    }
  });
  EXPECT_EQ(GraphLaunches(0), 4);
  EXPECT_EQ(GraphLaunches(1), 0);
}

}  // namespace
}  // namespace tdsl
