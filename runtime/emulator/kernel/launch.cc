// Checks a kernel launch, and runs its grid when its stream gets to it.
#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <numeric>
#include <vector>

#include "runtime/emulator/kernel/block.h"
#include "runtime/emulator/machine/call.h"
#include "tdsl_emulator/hooks.h"

namespace tdsl::emulator {
namespace {

constexpr dim3 kMaxGrid{INT32_MAX, 65535, 65535};
constexpr dim3 kMaxBlock{1024, 1024, 64};
constexpr uint64_t kMaxThreads = 1024;
constexpr size_t kMaxArgumentBytes = 32764;

// A kernel with internal linkage has no name at run time, so it gets an offset for addr2line.
std::string KernelName(const void* kernel) {
  Dl_info info{};
  dladdr(kernel, &info);
  if (info.dli_saddr != kernel) {
    return Text("kernel at offset 0x", std::hex,
                static_cast<const char*>(kernel) - static_cast<const char*>(info.dli_fbase));
  }
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(info.dli_sname, nullptr, nullptr, nullptr), std::free);
  const std::string signature = demangled ? demangled.get() : info.dli_sname;
  return "kernel " + signature.substr(0, signature.find('('));
}

uint64_t Volume(dim3 size) { return uint64_t{size.x} * size.y * size.z; }

bool FitsIn(dim3 size, dim3 limit) {
  return size.x <= limit.x && size.y <= limit.y && size.z <= limit.z && Volume(size) > 0;
}

std::string Describe(dim3 size) { return Text(size.x, " x ", size.y, " x ", size.z); }

// Empty if the launch is legal.
std::string FindIllegal(const cudaLaunchConfig_t& config, const KernelCall& kernel) {
  if (!FitsIn(config.gridDim, kMaxGrid)) {
    return Text("a grid of ", Describe(config.gridDim), " blocks is empty or larger than ",
                Describe(kMaxGrid));
  }
  if (!FitsIn(config.blockDim, kMaxBlock) || Volume(config.blockDim) > kMaxThreads) {
    return Text("a block of ", Describe(config.blockDim), " threads is empty, or larger than ",
                Describe(kMaxBlock), " or ", kMaxThreads, " in all");
  }
  if (kernel.closure_size > kMaxArgumentBytes + sizeof(kernel.kernel)) {
    return Text("the arguments are larger than ", kMaxArgumentBytes, " bytes");
  }
  if (config.dynamicSmemBytes != 0 || config.numAttrs != 0) {
    return "dynamic shared memory and launch attributes are not emulated";
  }
  return "";
}

class Grid {
 public:
  Grid(const cudaLaunchConfig_t& config, const KernelCall& kernel)
      : grid_size_(config.gridDim),
        block_size_(config.blockDim),
        kernel_(kernel),
        closure_(kernel.closure_size / sizeof(Chunk) + 1) {
    std::memcpy(closure_.data(), kernel.closure, kernel.closure_size);
  }

  void operator()(Call& call, Stream& stream) const {
    Machine& machine = call.machine();
    const DeviceMemory memory = machine.devices[stream.device].memory;
    AddressSpace space(memory, Range::Of(closure_.data(), kernel_.closure_size));
    // Unlike the machine's own generator, this does not depend on how the ranks interleave.
    const Random random(machine.options.seed * 1'000'003 + stream.started);
    std::optional<Error> error;
    call.Unlocked([&] { error = RunBlocks(space, random); });
    machine.CountLaunch(stream.device, space.bytes_read(), space.bytes_written());
    if (error) {
      machine.Stop(stream.device,
                   {error->code, KernelName(kernel_.kernel) + ": " + error->message});
    }
  }

 private:
  struct alignas(128) Chunk {
    std::byte bytes[128];
  };

  // Steps through the grid by a random stride that visits every block.
  std::optional<Error> RunBlocks(AddressSpace& space, Random random) const {
    gridDim = grid_size_;
    blockDim = block_size_;
    KernelCall kernel = kernel_;
    kernel.closure = closure_.data();
    Block block(kernel, block_size_, space, random.Next());

    const uint64_t count = Volume(grid_size_);
    uint64_t stride = random.Next() % count;
    while (std::gcd(stride, count) != 1) ++stride;
    uint64_t index = random.Next() % count;
    for (uint64_t done = 0; done < count; ++done, index = (index + stride) % count) {
      const uint64_t row = index / grid_size_.x;
      if (auto error = block.Run({static_cast<unsigned>(index % grid_size_.x),
                                  static_cast<unsigned>(row % grid_size_.y),
                                  static_cast<unsigned>(row / grid_size_.y)})) {
        return error;
      }
    }
    return std::nullopt;
  }

  dim3 grid_size_;
  dim3 block_size_;
  KernelCall kernel_;
  std::vector<Chunk> closure_;
};

}  // namespace

cudaError_t Launch(const cudaLaunchConfig_t* config, const KernelCall& kernel) {
  Call call("cudaLaunchKernelEx");
  if (const std::string illegal = FindIllegal(*config, kernel); !illegal.empty()) {
    return call.Fail(cudaErrorInvalidConfiguration, KernelName(kernel.kernel), ": ", illegal);
  }
  return call.Enqueue(config->stream, call.device(), Grid(*config, kernel));
}

}  // namespace tdsl::emulator
