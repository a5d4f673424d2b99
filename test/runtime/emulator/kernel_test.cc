#include <cuda_bf16.h>

#include <algorithm>
#include <cmath>
#include <cub/block/block_reduce.cuh>
#include <numeric>
#include <vector>

#include "runtime/device/hardware.cuh"
#include "test/runtime/emulator/machine_fixture.h"

namespace tdsl::emulator {
namespace {

using testing::Each;
using testing::ElementsAre;
using KernelTest = MachineTest;

constexpr unsigned kAllLanes = ~0U;

std::vector<int> Iota(int count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

__global__ void Nothing() {}

__global__ void WriteLinearIndex(int* out) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const unsigned index = block * blockDim.x * blockDim.y * blockDim.z + thread;
  out[index] = static_cast<int>(index);
}

TEST_F(KernelTest, RunsEveryThreadOfEveryBlock) {
  int* out = Allocate<int>(24 * 30);
  RunKernel({4, 3, 2}, {5, 3, 2}, WriteLinearIndex, out);
  EXPECT_EQ(Download(out, 24 * 30), Iota(24 * 30));
}

__global__ void RecordOrder(int* next, int* order) {
  order[(*next)++] = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
}

std::vector<int> OrderWithSeed(uint64_t seed, int blocks, int threads) {
  Reset({.seed = seed});
  int* order = Allocate<int>(blocks * threads);
  RunKernel(blocks, threads, RecordOrder, Upload<int>({0}), order);
  return Download(order, blocks * threads);
}

TEST_F(KernelTest, TheSeedChoosesTheOrderOfBlocksAndThreads) {
  EXPECT_EQ(OrderWithSeed(1, 8, 8), OrderWithSeed(1, 8, 8));
  EXPECT_NE(OrderWithSeed(1, 64, 1), OrderWithSeed(2, 64, 1));
  EXPECT_NE(OrderWithSeed(1, 1, 64), OrderWithSeed(2, 1, 64));
}

TEST_F(KernelTest, RefusesIllegalLaunches) {
  const std::pair<dim3, dim3> illegal[] = {{0, 1},    {{1, 65536}, 1}, {1U << 31, 1},  {1, 0},
                                           {1, 1025}, {1, {64, 32}},   {1, {1, 1, 65}}};
  for (const auto& [grid, block] : illegal) {
    Reset({});
    EXPECT_EQ(LaunchOn(nullptr, grid, block, Nothing), cudaErrorInvalidConfiguration);
    EXPECT_STOPPED_BY("is empty");
  }
}

template <typename T>
__global__ void CopyOne(const T* from, T* to, int from_index, int to_index) {
  to[to_index] = from[from_index];
}

TEST_F(KernelTest, AReadPastTheEndIsAStickyError) {
  EXPECT_EQ(RunKernel(1, 1, CopyOne<float>, Allocate<float>(5), Allocate<float>(5), 5, 0),
            cudaErrorIllegalAddress);
  EXPECT_STOPPED_BY(
      "thread (0, 0, 0) of block (0, 0, 0) reads 4 bytes out of bounds, at offset 20 of an "
      "allocation of 20 bytes");
  EXPECT_EQ(cudaGetErrorString(cudaGetLastError()), LastError());
  EXPECT_EQ(LaunchOn(nullptr, 1, 1, Nothing), cudaErrorIllegalAddress);
}

TEST_F(KernelTest, AWriteBeforeTheStartIsAnError) {
  RunKernel(1, 1, CopyOne<char>, Allocate<char>(5), Allocate<char>(5), 0, -1);
  EXPECT_STOPPED_BY("writes 1 bytes out of bounds, at offset -1");
}

__global__ void Widen(const __nv_bfloat16* x, float* out) {
  out[threadIdx.x] = __bfloat162float(x[threadIdx.x]);
}

TEST_F(KernelTest, ChecksAStructPassedStraightToAFunction) {
  RunKernel(1, 4, Widen, Allocate<__nv_bfloat16>(3), Allocate<float>(4));
  EXPECT_STOPPED_BY("thread (3, 0, 0) of block (0, 0, 0) reads 2 bytes out of bounds");
}

TEST_F(KernelTest, HostMemoryIsOutOfBounds) {
  std::vector<int> host(1);
  RunKernel(1, 1, CopyOne<int>, host.data(), Allocate<int>(1), 0, 0);
  EXPECT_STOPPED_BY("not memory of this device");
}

TEST_F(KernelTest, AnotherDevicesMemoryIsOutOfBounds) {
  Reset({.devices = 2});
  const int* first = Allocate<int>(1);
  cudaSetDevice(1);
  RunKernel(1, 1, CopyOne<int>, first, Allocate<int>(1), 0, 0);
  EXPECT_STOPPED_BY("device 1: ");
  EXPECT_STOPPED_BY("not memory of this device");
}

__global__ void LookUp(int* out) {
  static constexpr int kTable[] = {5, 7, 11};
  const int* volatile table = kTable;
  out[threadIdx.x] = table[threadIdx.x];
}

TEST_F(KernelTest, ReadsItsOwnConstants) {
  int* out = Allocate<int>(3);
  RunKernel(1, 3, LookUp, out);
  EXPECT_THAT(Download(out, 3), ElementsAre(5, 7, 11));
}

TEST_F(KernelTest, AMisalignedScalarIsAnError) {
  const auto* odd = reinterpret_cast<int*>(Allocate<char>(8) + 2);
  EXPECT_EQ(RunKernel(1, 1, CopyOne<int>, odd, Allocate<int>(1), 0, 0), cudaErrorMisalignedAddress);
}

__global__ void CopyWords(const int* from, int* to) {
  store_global(reinterpret_cast<uint4*>(to) + threadIdx.x,
               load_global(reinterpret_cast<const uint4*>(from) + threadIdx.x));
}

TEST_F(KernelTest, MovesWideWords) {
  int* to = Allocate<int>(8);
  RunKernel(1, 2, CopyWords, Upload(Iota(8)), to);
  EXPECT_EQ(Download(to, 8), Iota(8));
}

TEST_F(KernelTest, AWideWordNeedsItsFullAlignment) {
  RunKernel(1, 1, CopyWords, Allocate<int>(8) + 2, Allocate<int>(8));
  EXPECT_STOPPED_BY("reads 16 bytes at a misaligned address, 8 past a multiple of 16");
}

TEST_F(KernelTest, AWideWordMustEndInBounds) {
  RunKernel(1, 2, CopyWords, Allocate<int>(8), Allocate<int>(7));
  EXPECT_STOPPED_BY("writes 16 bytes out of bounds, at offset 16");
}

__global__ void AddBias(const float* x, const float* bias, float* out) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = x[i] + bias[threadIdx.x];
}

TEST_F(KernelTest, CountsTheDistinctBytesOfEachLaunch) {
  float* arena = Allocate<float>(1000);
  for (int i = 0; i < 2; ++i) RunKernel(7, 10, AddBias, arena + 1, arena + 100, arena + 200);
  const Counters counters = ReadCounters(0);
  EXPECT_EQ(counters.launches, 2);
  EXPECT_EQ(counters.bytes_read, 2 * (70 + 10) * sizeof(float));
  EXPECT_EQ(counters.bytes_written, 2 * 70 * sizeof(float));
  ResetCounters();
  EXPECT_EQ(ReadCounters(0).launches, 0);
}

__global__ void Reverse(int* x, bool synchronize) {
  auto& tile = shared<int[64]>();
  tile[threadIdx.x] = x[threadIdx.x];
  if (synchronize) __syncthreads();
  x[threadIdx.x] = tile[63 - threadIdx.x];
}

TEST_F(KernelTest, ABarrierOrdersSharedMemory) {
  std::vector<int> reversed = Iota(64);
  std::ranges::reverse(reversed);
  int* x = Upload(Iota(64));
  RunKernel(1, 64, Reverse, x, true);
  EXPECT_EQ(Download(x, 64), reversed);
  RunKernel(1, 64, Reverse, x, false);
  EXPECT_THAT(Download(x, 64), testing::Contains(-1));
}

__global__ void ReadThenWriteShared(int* out) {
  out[blockIdx.x] = shared<int>();
  shared<int>() = 1;
}

TEST_F(KernelTest, EachBlocksSharedMemoryIsPoisoned) {
  int* out = Upload<int>({0, 0, 0});
  RunKernel(3, 1, ReadThenWriteShared, out);
  EXPECT_THAT(Download(out, 3), Each(-1));
}

TEST_F(KernelTest, SharedMemoryHasBounds) {
  RunKernel(1, 65, Reverse, Allocate<int>(65), true);
  EXPECT_STOPPED_BY("at offset 256 of a shared object of 256 bytes");
}

template <int Extra>
__global__ void UseShared() {
  shared<float[8192]>()[0] = 0;
  shared<char[16384 + Extra]>()[0] = 0;
}

TEST_F(KernelTest, SharedMemoryEndsAt48KiB) {
  EXPECT_EQ(RunKernel(1, 1, UseShared<0>), cudaSuccess);
  EXPECT_EQ(RunKernel(1, 1, UseShared<1>), cudaErrorLaunchOutOfResources);
}

__global__ void LeaveEarly() {
  if (threadIdx.x >= 40) return;
  __syncthreads();
}

TEST_F(KernelTest, EveryThreadMustReachABarrier) {
  RunKernel(1, 64, LeaveEarly);
  EXPECT_STOPPED_BY("only 40 of 64 threads reach the barrier at kernel_test.cc:");
}

__global__ void TwoBarriers() {
  if (threadIdx.x % 2 == 0) __syncthreads();
  if (threadIdx.x % 2 == 1) __syncthreads();
}

TEST_F(KernelTest, EveryThreadMustReachTheSameBarrier) {
  RunKernel(1, 64, TwoBarriers);
  EXPECT_STOPPED_BY("while others wait at kernel_test.cc:");
}

__global__ void Shuffles(int* out) {
  const int thread = static_cast<int>(threadIdx.x);
  out[4 * thread + 0] = __shfl_sync(kAllLanes, thread, 3, 8);
  out[4 * thread + 1] = __shfl_down_sync(kAllLanes, thread, 2, 16);
  __syncwarp();
  out[4 * thread + 2] = static_cast<int>(__shfl_xor_sync(kAllLanes, 1.0 * thread, 5));
  out[4 * thread + 3] = __shfl_down_sync(thread % 32 < 16 ? 0xffffU : 0xffff0000U, thread, 1);
}

TEST_F(KernelTest, ShufflesFollowTheManual) {
  int* out = Allocate<int>(4 * 64);
  RunKernel(1, 64, Shuffles, out);
  std::vector<int> expected;
  for (int i = 0; i < 64; ++i) {
    const int next = i % 32 == 31 ? i : i % 32 == 15 ? -1 : i + 1;
    expected.insert(expected.end(), {i / 8 * 8 + 3, i % 16 < 14 ? i + 2 : i, i ^ 5, next});
  }
  EXPECT_EQ(Download(out, 4 * 64), expected);
}

__global__ void ShuffleBelow(unsigned threads, unsigned mask, int width) {
  if (threadIdx.x < threads) __shfl_xor_sync(mask, 1, 1, width);
}

TEST_F(KernelTest, EveryLaneInTheMaskMustShuffle) {
  RunKernel(1, 64, ShuffleBelow, 40, kAllLanes, 32);
  EXPECT_STOPPED_BY("not all lanes of warp 1 named in mask 0xffffffff reach");
}

TEST_F(KernelTest, ALaneMustBeInItsMask) {
  RunKernel(1, 32, ShuffleBelow, 3, 0b11, 32);
  EXPECT_STOPPED_BY("thread (2, 0, 0) of block (0, 0, 0) is not in its own mask");
}

TEST_F(KernelTest, AShufflesWidthIsAPowerOfTwo) {
  RunKernel(1, 32, ShuffleBelow, 32, kAllLanes, 12);
  EXPECT_STOPPED_BY("width of 12");
}

__global__ void Spin(const volatile int* flag) {
  while (*flag == 0) {
  }
}

TEST_F(KernelTest, SpinningIsAnErrorAndNotAHang) {
  EXPECT_EQ(RunKernel(1, 1, Spin, Upload<int>({0})), cudaErrorLaunchTimeout);
}

struct Best {
  double value;
  int64_t index;
  int64_t count;
};

template <int Threads>
__global__ void SumAndArgmax(float* sums, Best* best) {
  using SumReduce = cub::BlockReduce<float, Threads>;
  using BestReduce = cub::BlockReduce<Best, Threads>;
  const int i = static_cast<int>(threadIdx.x);
  sums[i] = SumReduce(shared<typename SumReduce::TempStorage>()).Sum(static_cast<float>(i));
  const Best total = BestReduce(shared<typename BestReduce::TempStorage>())
                         .Reduce({-fabs(i - 70.0), i, 1}, [](Best a, Best b) {
                           Best better = b.value > a.value ? b : a;
                           better.count = a.count + b.count;
                           return better;
                         });
  if (i == 0) *best = total;
}

TEST_F(KernelTest, BlockReduceAnswersThreadZeroAlone) {
  float* sums = Allocate<float>(100);
  Best* best = Allocate<Best>(1);
  RunKernel(1, 100, SumAndArgmax<100>, sums, best);
  std::vector<float> results = Download(sums, 100);
  EXPECT_EQ(results[0], 4950);
  results.erase(results.begin());
  EXPECT_THAT(results, Each(testing::IsNan()));
  EXPECT_EQ(Download(best, 1)[0].index, 70);
  EXPECT_EQ(Download(best, 1)[0].count, 100);
}

TEST_F(KernelTest, BlockReduceNeedsItsOwnBlockSize) {
  RunKernel(1, 96, SumAndArgmax<100>, Allocate<float>(100), Allocate<Best>(1));
  EXPECT_STOPPED_BY("for 100 threads in a block of 96");
}

}  // namespace
}  // namespace tdsl::emulator
