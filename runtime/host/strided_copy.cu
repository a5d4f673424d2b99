#include <algorithm>
#include <cstdint>

#include "runtime/device/hardware.cuh"
#include "runtime/host/strided_copy.h"

namespace tdsl {
namespace {

constexpr int kThreads = 256;
constexpr int kWordsPerThread = 4;  // Enough loads in flight to fill the memory bus.
constexpr int kWordsPerBlock = kThreads * kWordsPerThread;

struct Job {
  const char* from;
  char* to;
  int64_t words;
  int64_t words_in_run;
  StridedCopy::Loop loops[StridedCopy::kMaxLoops];
  int end_block;  // Its blocks follow those of the job before.
  int16_t loop_count;
  int16_t word_bytes;
};

struct Jobs {
  Job items[kCopiesPerLaunch];
};
static_assert(sizeof(Jobs) <= 4096, "a kernel's parameters must fit in 4 KiB");

// Division is several times cheaper when `Index` has 32 bits.
template <typename Word, typename Index>
__device__ void copy_words(const Job& job, int64_t first) {
  Word words[kWordsPerThread];
  int64_t destinations[kWordsPerThread];
#pragma unroll
  for (int i = 0; i < kWordsPerThread; ++i) {
    if (first + i * kThreads >= job.words) break;
    auto rest = static_cast<Index>(first + i * kThreads);
    int64_t from = rest % static_cast<Index>(job.words_in_run) * sizeof(Word);
    int64_t to = from;
    rest /= static_cast<Index>(job.words_in_run);
    for (int loop = 0; loop < job.loop_count; ++loop) {
      const auto count = static_cast<Index>(job.loops[loop].count);
      from += rest % count * job.loops[loop].from_stride;
      to += rest % count * job.loops[loop].to_stride;
      rest /= count;
    }
    words[i] = load_global(reinterpret_cast<const Word*>(job.from + from));
    destinations[i] = to;
  }
#pragma unroll
  for (int i = 0; i < kWordsPerThread; ++i) {
    if (first + i * kThreads >= job.words) break;
    store_global(reinterpret_cast<Word*>(job.to + destinations[i]), words[i]);
  }
}

template <typename Index>
__global__ void __launch_bounds__(kThreads) strided_copy(const __grid_constant__ Jobs jobs) {
  const int block = blockIdx.x;
  int index = 0;
  int first_block = 0;
  while (block >= jobs.items[index].end_block) first_block = jobs.items[index++].end_block;
  const Job& job = jobs.items[index];
  const int64_t first = int64_t{block - first_block} * kWordsPerBlock + threadIdx.x;
  switch (job.word_bytes) {
    case 16:
      return copy_words<uint4, Index>(job, first);
    case 8:
      return copy_words<uint64_t, Index>(job, first);
    case 4:
      return copy_words<uint32_t, Index>(job, first);
    case 2:
      return copy_words<uint16_t, Index>(job, first);
    default:
      return copy_words<uint8_t, Index>(job, first);
  }
}

// With the widest word that divides every address and the run.
Job AsJob(const StridedCopy& copy, const ExchangeBuffers& buffers) {
  Job job = {};
  job.from = buffers[copy.from];
  job.to = buffers[copy.to];
  uint64_t bits =
      reinterpret_cast<uintptr_t>(job.from) | reinterpret_cast<uintptr_t>(job.to) | copy.run | 16;
  for (const StridedCopy::Loop& loop : copy.loops) {
    job.loops[job.loop_count++] = loop;
    bits |= loop.from_stride | loop.to_stride;
  }
  job.word_bytes = static_cast<int16_t>(bits & -bits);
  job.words = copy.Bytes() / job.word_bytes;
  job.words_in_run = copy.run / job.word_bytes;
  return job;
}

}  // namespace

void LaunchCopies(Call& call, std::span<const StridedCopy> copies, const ExchangeBuffers& buffers) {
  while (!copies.empty()) {
    const size_t count = std::min<size_t>(copies.size(), kCopiesPerLaunch);
    Jobs jobs = {};
    int64_t blocks = 0;
    for (size_t i = 0; i < count; ++i) {
      Job& job = jobs.items[i] = AsJob(copies[i], buffers);
      blocks += (job.words + kWordsPerBlock - 1) / kWordsPerBlock;
      job.end_block = static_cast<int>(blocks);
    }
    const bool small = blocks * kWordsPerBlock <= UINT32_MAX;
    Launch(call, small ? strided_copy<uint32_t> : strided_copy<int64_t>, blocks, kThreads, jobs);
    copies = copies.subspan(count);
  }
}

}  // namespace tdsl
