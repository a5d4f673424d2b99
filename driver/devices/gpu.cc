#include "driver/devices/gpu.h"

#include <cuda.h>
#include <dlfcn.h>

#include <string>

#include "driver/config.h"
#include "fmt/format.h"

namespace tdsl::driver {
namespace {

constexpr int kOldestMajor = 8;

// The folder's own CMakeLists.txt builds it, with the toolchain that built this program.
Recipe GpuRecipe() {
  const auto setting = [](std::string_view name, std::string_view value) {
    return fmt::format("-DCMAKE_{}={}", name, value);
  };
  return {
      .commands =
          {{config::kCmake, "-S.", "-Bbuild", "-GNinja", setting("MAKE_PROGRAM", config::kNinja),
            setting("CXX_COMPILER", config::kHostCompiler), setting("CUDA_COMPILER", config::kNvcc),
            setting("CUDA_HOST_COMPILER", config::kHostCompiler),
            setting("PREFIX_PATH", fs::path(config::kNccl).parent_path().parent_path().string())},
           {config::kCmake, "--build", "build"}},
      .library = fs::path("build") / backend::kRunnerLibrary,
      .reads = {config::kCmake, config::kHostCompiler, config::kNvcc, config::kNccl}};
}

}  // namespace

std::vector<int> FindGpus() {
  // Linking the driver would stop this program from starting on a machine that has none.
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) return {};
  const auto init = reinterpret_cast<decltype(&cuInit)>(dlsym(driver, "cuInit"));
  const auto get = reinterpret_cast<decltype(&cuDeviceGet)>(dlsym(driver, "cuDeviceGet"));
  const auto attribute =
      reinterpret_cast<decltype(&cuDeviceGetAttribute)>(dlsym(driver, "cuDeviceGetAttribute"));
  if (init(0) != CUDA_SUCCESS) return {};

  // Rank r runs on GPU r, so one that is too old hides those after it.
  std::vector<int> majors;
  CUdevice device = 0;
  int major = 0;
  while (get(&device, static_cast<int>(majors.size())) == CUDA_SUCCESS &&
         attribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) == CUDA_SUCCESS &&
         major >= kOldestMajor) {
    majors.push_back(major);
  }
  return majors;
}

absl::StatusOr<std::vector<ir::Tensor>> RunOnGpus(const Invocation& invocation) {
  return Invoke(invocation, GpuRecipe(), [](RunEvent, size_t) {});
}

}  // namespace tdsl::driver
