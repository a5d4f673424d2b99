#include "runtime/emulator/kernel/block.h"

#include <bit>
#include <cstring>
#include <numeric>
#include <string_view>
#include <utility>

__thread uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace tdsl::emulator {

namespace context = boost::context::detail;

constexpr RunningThread kHostCode = {{0, SIZE_MAX}, nullptr};

__thread RunningThread running = kHostCode;

namespace {

// No other thread runs meanwhile, so a thread that reads one address this often is spinning.
constexpr int64_t kSpinLimit = int64_t{1} << 26;

std::string Describe(uint3 index) { return Text("(", index.x, ", ", index.y, ", ", index.z, ")"); }

std::string Describe(SourceLine where) {
  const std::string_view path = where.file;
  return Text(path.substr(path.rfind('/') + 1), ":", where.line);
}

bool SameLine(SourceLine a, SourceLine b) {
  return a.line == b.line && (a.file == b.file || std::strcmp(a.file, b.file) == 0);
}

}  // namespace

Block::Block(const KernelCall& kernel, dim3 size, AddressSpace& memory, uint64_t seed)
    : kernel_(kernel), memory_(memory), random_(seed) {
  for (unsigned i = 0; i < size.x * size.y * size.z; ++i) {
    threads_.push_back({.index = {i % size.x, i / size.x % size.y, i / size.x / size.y}});
  }
  order_.resize(threads_.size());
  std::iota(order_.begin(), order_.end(), 0);
}

std::optional<Error> Block::Run(uint3 block_index) {
  blockIdx = block_index;
  memory_.PoisonSharedMemory();
  unstarted_ = unfinished_ = size();
  running.block = this;
  while (!error_ && unstarted_ + ready_.size() > 0) {
    const size_t choice = random_.Below(unstarted_ + ready_.size());
    Context next = nullptr;
    if (choice < ready_.size()) {
      std::swap(ready_[choice], ready_.back());
      Enter(ready_.back());
      ready_.pop_back();
      next = threads_[current_].context;
    } else if (std::byte* stack = stacks_.Take()) {
      EnterUnstarted(stack);
      // Stacks that all began on a page boundary would compete for the same cache sets.
      const size_t usable = FiberStacks::kSize - size_t{64} * (current_ % 64);
      next = context::make_fcontext(stack + usable, usable, FiberMain);
    } else {
      error_ = {cudaErrorLaunchOutOfResources, "the host has no memory left for thread stacks"};
      break;
    }
    const Context suspended = context::jump_fcontext(next, nullptr).fctx;
    threads_[current_].context = suspended;
  }
  running = kHostCode;
  if (!error_ && unfinished_ > 0) error_ = DescribeStall();
  return error_;
}

void Block::FiberMain(context::transfer_t scheduler) {
  Block& block = *running.block;
  block.scheduler_ = scheduler.fctx;
  std::byte* stack = block.threads_[block.current_].stack;
  while (true) {
    block.kernel_.invoke(block.kernel_.closure);
    --block.unfinished_;
    if (block.unstarted_ == 0) break;
    block.EnterUnstarted(stack);
  }
  block.stacks_.GiveBack(stack);
  block.Suspend();
}

void Block::Enter(int thread) {
  current_ = thread;
  threadIdx = threads_[thread].index;
  running.stack = Range::Of(threads_[thread].stack, FiberStacks::kSize);
  repeats_ = 0;
}

void Block::EnterUnstarted(std::byte* stack) {
  const size_t choice = random_.Below(unstarted_);
  std::swap(order_[choice], order_[--unstarted_]);
  threads_[order_[unstarted_]].stack = stack;
  Enter(order_[unstarted_]);
}

void Block::Suspend() { scheduler_ = context::jump_fcontext(scheduler_, nullptr).fctx; }

void Block::Fail(Error error) {
  error_ = std::move(error);
  error_->message =
      Text("thread ", Describe(threadIdx), " of block ", Describe(blockIdx), " ", error_->message);
  Suspend();
  __builtin_unreachable();
}

void Block::Check(const Access& access) {
  if (!memory_.Allows(access)) Fail(memory_.Explain(access));
  repeats_ = !access.writes && access.range.begin == last_read_ ? repeats_ + 1 : 0;
  last_read_ = access.range.begin;
  if (repeats_ == kSpinLimit) {
    Fail({cudaErrorLaunchTimeout, "makes no progress: it spins on an address that never changes"});
  }
}

void Block::Barrier(SourceLine where) {
  if (at_barrier_.empty()) barrier_line_ = where;
  if (!SameLine(where, barrier_line_)) {
    Fail({cudaErrorLaunchFailure, Text("reaches the barrier at ", Describe(where),
                                       " while others wait at ", Describe(barrier_line_))});
  }
  at_barrier_.push_back(current_);
  // With every thread here, none is ready.
  if (at_barrier_.size() == threads_.size()) ready_.swap(at_barrier_);
  Suspend();
}

void Block::Exchange(const WarpExchange& exchange) {
  const int warp = current_ / kWarpSize;
  const unsigned self = 1U << current_ % kWarpSize;
  if ((exchange.mask & self) == 0) {
    Fail({cudaErrorLaunchFailure,
          Text("is not in its own mask at the warp operation at ", Describe(exchange.where))});
  }
  threads_[current_].exchange = &exchange;
  arrived_[warp] |= self;
  if ((arrived_[warp] & exchange.mask) == exchange.mask) CompleteExchange(warp, exchange.mask);
  Suspend();
}

void Block::CompleteExchange(int warp, unsigned mask) {
  const int first_thread = warp * kWarpSize;
  Thread* lanes = &threads_[first_thread];
  const size_t size = threads_[current_].exchange->size;
  for (unsigned rest = mask; rest != 0; rest &= rest - 1) {
    const WarpExchange& other = *lanes[std::countr_zero(rest)].exchange;
    // That lane is in another operation, and may come to this one afterwards.
    if (other.mask != mask || other.size != size) return;
  }
  for (unsigned rest = mask; rest != 0; rest &= rest - 1) {
    const WarpExchange& exchange = *lanes[std::countr_zero(rest)].exchange;
    auto* result = static_cast<std::byte*>(exchange.result);
    for (int i = 0; i < exchange.count; ++i, result += size) {
      const int source = exchange.first_lane + i;
      if (mask >> source & 1) {
        std::memcpy(result, lanes[source].exchange->value, size);
      } else {
        std::memset(result, kPoison, size);
      }
    }
    ready_.push_back(first_thread + std::countr_zero(rest));
  }
  arrived_[warp] &= ~mask;
}

Error Block::DescribeStall() const {
  const std::string block = "in block " + Describe(blockIdx);
  for (int warp = 0; warp < kWarpSize; ++warp) {
    if (arrived_[warp] == 0) continue;
    const WarpExchange& exchange =
        *threads_[warp * kWarpSize + std::countr_zero(arrived_[warp])].exchange;
    return {cudaErrorLaunchFailure,
            Text(block, ", not all lanes of warp ", warp, " named in mask 0x", std::hex,
                 exchange.mask, " reach the warp operation at ", Describe(exchange.where))};
  }
  return {cudaErrorLaunchFailure, Text(block, ", only ", at_barrier_.size(), " of ", size(),
                                       " threads reach the barrier at ", Describe(barrier_line_))};
}

}  // namespace tdsl::emulator
