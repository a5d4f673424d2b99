#include <cufft.h>

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "runtime/device/lines.cuh"
#include "runtime/host/context.h"
#include "runtime/host/fft.h"
#include "runtime/host/owned.h"

namespace tdsl {

static Status ToStatus(cufftResult result, const char* what) {
  if (result == CUFFT_SUCCESS) return {};
  return {Status::kCudaError, std::string(what) + ": cuFFT error " + std::to_string(result)};
}

// Recorded graphs refer to plans and work areas, so all of them last as long as the context.
struct FftPlans {
  FftPlans() = default;
  FftPlans(const FftPlans&) = delete;
  FftPlans& operator=(const FftPlans&) = delete;
  ~FftPlans() {
    for (const auto& [shape, plan] : plans) cufftDestroy(plan);
  }

  std::map<std::tuple<cufftType, int64_t, std::vector<int64_t>>, cufftHandle> plans;
  // A plan uses the area that was the last when it was made. Each is twice the one before or more.
  std::vector<DeviceMemory> work_areas;
  size_t work_bytes = 0;
};

namespace {

cufftType TypeOf(const FftShape& shape) {
  if (shape.kind == FftShape::kReal) return shape.is_double ? CUFFT_D2Z : CUFFT_R2C;
  if (shape.kind == FftShape::kInverseReal) return shape.is_double ? CUFFT_Z2D : CUFFT_C2R;
  return shape.is_double ? CUFFT_Z2Z : CUFFT_C2C;
}

Status MakePlan(Context& context, const FftShape& shape, cufftHandle plan) {
  std::vector<long long> sizes(shape.sizes.begin(), shape.sizes.end());
  size_t bytes = 0;
  TDSL_TRY(cufftSetAutoAllocation, plan, 0);
  TDSL_TRY(cufftMakePlanMany64, plan, static_cast<int>(sizes.size()), sizes.data(), nullptr, 1, 0,
           nullptr, 1, 0, TypeOf(shape), shape.batch, &bytes);
  if (bytes == 0) return {};
  FftPlans& fft = *context.fft;
  if (bytes > fft.work_bytes) {
    bytes = std::max(bytes, 2 * fft.work_bytes);
    DeviceMemory area;
    TDSL_TRY(cudaMalloc, area.out(), bytes);
    fft.work_areas.push_back(std::move(area));
    fft.work_bytes = bytes;
    context.workspace_bytes += bytes;
  }
  return TDSL_VENDOR(cufftSetWorkArea, plan, fft.work_areas.back().get());
}

Status FindPlan(Context& context, const FftShape& shape, cudaStream_t stream, cufftHandle& plan) {
  if (context.fft == nullptr) context.fft = std::make_shared<FftPlans>();
  auto& plans = context.fft->plans;
  const std::tuple key(TypeOf(shape), shape.batch, shape.sizes);
  if (const auto known = plans.find(key); known != plans.end()) {
    plan = known->second;
    return {};
  }
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  TDSL_TRY(cudaStreamIsCapturing, stream, &capture);
  if (capture != cudaStreamCaptureStatusNone) {
    return {Status::kInvalidArgument,
            "an FFT cannot be planned during a capture; make one ordinary call with these sizes "
            "first"};
  }
  TDSL_TRY(cufftCreate, &plan);
  Status status = MakePlan(context, shape, plan);
  if (status.ok()) {
    plans.emplace(key, plan);
  } else {
    cufftDestroy(plan);
  }
  return status;
}

Status Transform(Context& context, const FftShape& shape, void* from, void* to,
                 cudaStream_t stream) {
  cufftHandle plan = 0;
  TDSL_RETURN_IF_ERROR(FindPlan(context, shape, stream, plan));
  TDSL_TRY(cufftSetStream, plan, stream);
  const auto run = [&]<typename From, typename To, typename... Rest>(
                       cufftResult (*execute)(cufftHandle, From*, To*, Rest...), auto... rest) {
    return ToStatus(execute(plan, static_cast<From*>(from), static_cast<To*>(to), rest...),
                    "cufftExec");
  };
  if (shape.kind == FftShape::kReal) return shape.is_double ? run(cufftExecD2Z) : run(cufftExecR2C);
  if (shape.kind == FftShape::kInverseReal) {
    return shape.is_double ? run(cufftExecZ2D) : run(cufftExecC2R);
  }
  const int direction = shape.kind == FftShape::kForward ? CUFFT_FORWARD : CUFFT_INVERSE;
  return shape.is_double ? run(cufftExecZ2Z, direction) : run(cufftExecC2C, direction);
}

// cuFFT overwrites the input of an inverse real transform, and its result is undefined unless that
// is Hermitian. Only the first column, and the last of an even length, can fail to be.
template <typename Complex>
__global__ void __launch_bounds__(kFlatThreads)
    copy_hermitian_part(const Complex* from, Complex* to, int64_t count, int64_t planes,
                        int64_t rows, int64_t length) {
  const int64_t i = flat_index();
  if (i >= count) return;
  Complex value = from[i];
  const int64_t columns = length / 2 + 1;
  int64_t rest = i;
  const int64_t column = take_digit(rest, columns);
  if (column == 0 || 2 * column == length) {
    const int64_t row = take_digit(rest, rows);
    const int64_t plane = take_digit(rest, planes);
    rest = rest * planes + (plane == 0 ? 0 : planes - plane);
    const int64_t mirror = (rest * rows + (row == 0 ? 0 : rows - row)) * columns + column;
    value.x = mirror == i ? value.x : value.x / 2 + from[mirror].x / 2;
    value.y = mirror == i ? 0 : value.y / 2 - from[mirror].y / 2;
  }
  to[i] = value;
}

template <typename Complex>
void CopyHermitianPart(Call& call, std::vector<int64_t> sizes, int64_t count, const void* from,
                       void* to) {
  sizes.insert(sizes.begin(), 3 - sizes.size(), 1);
  Launch(call, copy_hermitian_part<Complex>, FlatBlocks(count), kFlatThreads,
         static_cast<const Complex*>(from), static_cast<Complex*>(to), count, sizes[0], sizes[1],
         sizes[2]);
}

}  // namespace

void Fft(Call& call, const FftShape& shape, const void* from, void* to, char* scratch) {
  const ScopedStep step(call, "fft");
  int64_t rows = shape.batch;
  for (size_t d = 0; d + 1 < shape.sizes.size(); ++d) rows *= shape.sizes[d];
  const int64_t length = shape.sizes.back();
  if (rows == 0 || (length == 0 && shape.kind != FftShape::kReal)) return;
  if (shape.kind == FftShape::kInverseReal) {
    (shape.is_double
         ? CopyHermitianPart<double2>
         : CopyHermitianPart<float2>)(call, shape.sizes, rows * (length / 2 + 1), from, scratch);
    from = scratch;
  }
  if (!call.StartLaunch()) return;
  if (length == 0) {
    const size_t bytes = rows * (shape.is_double ? sizeof(double2) : sizeof(float2));
    call.Check(TDSL_VENDOR(cudaMemsetAsync, to, 0, bytes, call.stream()));
  } else {
    call.Check(Transform(call.context(), shape, const_cast<void*>(from), to, call.stream()));
  }
}

}  // namespace tdsl
