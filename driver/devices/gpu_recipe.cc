// The compilers are called directly, since configuring CMake takes longer than they do. The
// runtime is compiled apart from the program, so that the cache shares it between programs.
#include "driver/devices/gpu_recipe.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "backend/host/build_file.h"
#include "backend/host/runtime_files.h"
#include "driver/devices/toolchain.h"
#include "fmt/format.h"

namespace tdsl::driver {
namespace {

using Files = std::vector<backend::GeneratedFile>;

// PyTorch's wheel has no libnccl.so beside it.
constexpr std::string_view kNcclLibrary = "libnccl.so.2";

constexpr std::string_view kBlockReduce = "cub/block/block_reduce.cuh";

// CUB takes longer to parse than all the rest, and only one of nvcc's three passes makes code from
// it. This goes in front of its header. The kernels come out the same.
constexpr std::string_view kBlockReduceForDevicePass = R"(#pragma once
#define CCCL_DISABLE_NVFP8_SUPPORT
#define CCCL_DISABLE_NVTX
#include <cub/version.cuh>
#if CUB_VERSION / 100 != 3000  // What follows depends on this release's insides.
#include_next <cub/block/block_reduce.cuh>
#elif defined(__CUDA_ARCH__)
// The host would have to know of these constants if they were __device__ variables.
#undef _CCCL_GLOBAL_CONSTANT
#define _CCCL_GLOBAL_CONSTANT inline constexpr
// It uses one of the instructions in <cuda/ptx>.
#define _CUDA_PTX
#include <cuda/__ptx/instructions/get_sreg.h>
#include_next <cub/block/block_reduce.cuh>
#else
namespace cub {
template <typename T, int Threads>
struct BlockReduce {
  struct TempStorage {};
  __device__ explicit BlockReduce(TempStorage&);
  template <typename Combine>
  __device__ T Reduce(T, Combine);
};
}
#endif
)";

// Its other headers need the real BlockReduce in every pass.
bool NeedsOnlyBlockReduceOfCub(const Files& files) {
  std::set<std::string_view> headers;
  for (const backend::GeneratedFile& file : files) {
    for (std::string_view line : absl::StrSplit(file.text, '\n')) {
      if (absl::ConsumePrefix(&line, "#include <") && line.starts_with("cub/")) {
        headers.insert(line.substr(0, line.find('>')));
      }
    }
  }
  return headers == std::set{kBlockReduce};
}

bool Holds(const Files& files, std::string_view path) {
  return std::ranges::find(files, path, &backend::GeneratedFile::path) != files.end();
}

Files WithAllTheyInclude(const std::set<std::string>& runtime_sources) {
  Files files;
  for (const auto& [path, text] : backend::RuntimeFilesFor(runtime_sources)) {
    files.push_back({std::string(path), std::string(text)});
  }
  return files;
}

// Each kind of PTX is another pass over the source, so Hopper's code is for Hopper alone.
std::string_view Targets(std::string_view arch) {
  return arch == "sm_90" ? "arch=compute_90a,code=sm_90a"
                         : "arch=compute_80,code=[sm_80,compute_80]";
}

class RecipeWriter {
 public:
  RecipeWriter(Toolchain tools, Files folder, const backend::FolderOptions& options)
      : tools_(std::move(tools)),
        folder_(std::move(folder)),
        options_(options),
        uses_nccl_(Holds(folder_, "runtime/host/communicators.h")) {
    if (!uses_nccl_) tools_.nccl_root.reset();
  }

  Recipe Library() const {
    Recipe recipe = {.parts = Objects(), .product = "library.so"};
    Command& link = recipe.command = {tools_.host_compiler, "-shared", "-o", recipe.product};
    for (const Recipe& object : recipe.parts) link.push_back(object.product);

    const auto search = [&](const fs::path& folder) {
      link.insert(link.end(), {"-L", folder, "-Xlinker", "-rpath", "-Xlinker", folder});
    };
    if (tools_.nccl_root) {
      search(*tools_.nccl_root / "lib");
      recipe.reads.push_back(*tools_.nccl_root / "lib" / kNcclLibrary);
    }
    const fs::path toolkit = tools_.nvcc.parent_path().parent_path();
    search(toolkit / "lib64");
    search(toolkit / "lib");
    if (uses_nccl_) link.push_back(fmt::format("-l:{}", kNcclLibrary));
    if (Holds(folder_, "runtime/host/matmul.h")) link.emplace_back("-lcublasLt");
    if (Holds(folder_, "runtime/host/fft.h")) link.emplace_back("-lcufft");
    link.insert(link.end(), {"-lcudart", "-ldl", "-pthread"});
    return recipe;
  }

 private:
  std::vector<Recipe> Objects() const {
    std::vector<Recipe> objects = {Object(
        folder_, options_.with_runner ? std::string(backend::kRunnerSource) : folder_[0].path)};
    std::set<std::string> host_sources;
    std::string all_in_one;  // Their headers take longer to compile than they do.
    for (const auto& [path, text] : folder_) {
      if (!path.starts_with("runtime/")) continue;
      if (path.ends_with(".cu")) objects.push_back(Object(WithAllTheyInclude({path}), path));
      if (path.ends_with(".cc")) {
        host_sources.insert(path);
        all_in_one += fmt::format("#include \"{}\"\n", path);
      }
    }
    Files host = WithAllTheyInclude(host_sources);
    host.push_back({"runtime.cc", all_in_one});
    objects.push_back(Object(std::move(host), "runtime.cc"));
    return objects;
  }

  Recipe Object(Files files, const std::string& source) const {
    if (NeedsOnlyBlockReduceOfCub(files)) {
      files.push_back({std::string(kBlockReduce), std::string(kBlockReduceForDevicePass)});
    }
    std::string product = source + ".o";
    std::ranges::replace(product, '/', '-');
    Recipe recipe = {.files = std::move(files),
                     .product = product,
                     .reads = {tools_.nvcc, tools_.host_compiler}};
    Command& nvcc = recipe.command = {tools_.nvcc, "-ccbin", tools_.host_compiler, "-std=c++20"};
    nvcc.emplace_back("-Xcompiler=-fPIC,-fvisibility=hidden,-fvisibility-inlines-hidden,-pipe");
    nvcc.insert(nvcc.end(), {"-DNDEBUG", "-I.", "-c", source, "-o", product});
    if (source.ends_with(".cu")) {
      // Kernels are always optimized. A schedule need not be: a repeated call replays a graph.
      nvcc.insert(nvcc.end(), {std::string(backend::kKernelFlag), "--threads=2"});
      nvcc.push_back(fmt::format("-gencode={}", Targets(options_.arch)));
    } else {
      nvcc.emplace_back("-O1");
    }
    if (tools_.nccl_root) {
      nvcc.insert(nvcc.end(), {"-I", *tools_.nccl_root / "include"});
      recipe.reads.push_back(*tools_.nccl_root / "include/nccl.h");
    }
    return recipe;
  }

  Toolchain tools_;
  Files folder_;
  const backend::FolderOptions& options_;
  bool uses_nccl_;
};

}  // namespace

absl::StatusOr<Recipe> GpuRecipe(const ir::Module& module, const backend::FolderOptions& options) {
  ABSL_ASSIGN_OR_RETURN(Toolchain tools, FindToolchain());
  return RecipeWriter(std::move(tools), backend::GenerateFolder(module, options), options)
      .Library();
}

}  // namespace tdsl::driver
