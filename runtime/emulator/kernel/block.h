#pragma once

#include <array>
// The public fiber class unwinds an unfinished fiber with an exception, which kernels cannot pass.
#include <boost/context/detail/fcontext.hpp>
#include <optional>
#include <vector>

#include "runtime/emulator/kernel/address_space.h"
#include "runtime/emulator/kernel/fiber_stack.h"
#include "runtime/emulator/machine/random.h"
#include "tdsl_emulator/hooks.h"

namespace tdsl::emulator {

inline constexpr int kWarpSize = 32;

class Block;

struct RunningThread {
  // Accesses inside it need no check. Outside kernels it covers every address.
  Range stack;
  Block* block;
};

// The CUDA thread that this host thread is running.
[[gnu::tls_model("initial-exec")]] extern __thread RunningThread running;

// Runs thread blocks of one launch, one after another, with the threads in shuffled order.
//
// A thread keeps a fiber to itself only from its first barrier or shuffle on. A fiber whose thread
// has ended goes straight on to the next, so a block with neither runs on a single fiber.
class Block {
 public:
  Block(const KernelCall& kernel, dim3 size, AddressSpace& memory, uint64_t seed);

  std::optional<Error> Run(uint3 block_index);

  // The rest is for the running thread.
  int thread() const { return current_; }
  int size() const { return static_cast<int>(threads_.size()); }
  AddressSpace& memory() { return memory_; }

  void Check(const Access& access);
  void Barrier(SourceLine where);
  void Exchange(const WarpExchange& exchange);
  // Abandons the block.
  [[noreturn]] void Fail(Error error);

 private:
  using Context = boost::context::detail::fcontext_t;

  struct Thread {
    uint3 index;
    Context context = nullptr;
    std::byte* stack = nullptr;
    // Valid while the thread is among `arrived_`.
    const WarpExchange* exchange = nullptr;
  };

  static void FiberMain(boost::context::detail::transfer_t scheduler);
  void Enter(int thread);
  void EnterUnstarted(std::byte* stack);
  void Suspend();
  void CompleteExchange(int warp, unsigned mask);
  Error DescribeStall() const;

  const KernelCall& kernel_;
  AddressSpace& memory_;
  Random random_;
  FiberStacks stacks_;
  std::vector<Thread> threads_;
  // Its first `unstarted_` entries have yet to start.
  std::vector<int> order_;
  int unstarted_ = 0;
  int unfinished_ = 0;
  std::vector<int> ready_;
  int current_ = 0;
  Context scheduler_ = nullptr;

  std::vector<int> at_barrier_;
  SourceLine barrier_line_{};
  // For each warp, the lanes that wait in an exchange.
  std::array<unsigned, kWarpSize> arrived_{};

  // How often the running thread has read one address, with no other access in between.
  uintptr_t last_read_ = 0;
  int64_t repeats_ = 0;
  std::optional<Error> error_;
};

}  // namespace tdsl::emulator
