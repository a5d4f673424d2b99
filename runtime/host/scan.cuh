// Running totals, as steps of a call.
#pragma once

#include "runtime/device/scan.cuh"
#include "runtime/device/tuple.cuh"
#include "runtime/host/call.h"

namespace tdsl {

template <typename Combine, typename Source>
void LaunchScan(Call& call, const Lines& lines, const Source& source, char* scratch) {
  static_assert(sizeof(typename Source::Total) <= Source::kWidth);
  if (lines.elements() == 0) return;
  const ScanPlan plan = PlanScan(lines, Source::kWidth);
  if (plan.board_bytes > 0 && call.StartLaunch()) {
    call.Check(TDSL_VENDOR(cudaMemsetAsync, scratch, 0, plan.board_bytes, call.stream()));
  }
  Launch(call, scan_lines<Combine, Source>, plan.groups * (plan.board_bytes > 0 ? plan.tiles : 1),
         kScanThreads, source, plan, reinterpret_cast<uint64_t*>(scratch));
}

// An operand, and where its running totals go.
template <typename From, typename To>
struct Scanned {
  const From* from;
  To* to;
};

template <typename From, typename To>
Scanned<From, To> Into(const From* from, To* to) {
  return {from, to};
}

template <typename... Ts>
constexpr int WidthOf() {
  size_t widest = 0;
  ((widest = sizeof(Ts) > widest ? sizeof(Ts) : widest), ...);
  return static_cast<int>(widest * sizeof...(Ts));
}

template <typename Accumulator, typename From, typename To>
struct OneTensor {
  using Total = Accumulator;
  static constexpr int kWidth = sizeof(Total);

  __device__ Total load(const Place& place) const {
    return cast<Total>(tensor.from[offset_of(place, lines.length, lines.inner)]);
  }
  __device__ void store(const Place& place, Total total) const {
    tensor.to[offset_of(place, lines.length, lines.inner)] = cast<To>(total);
  }

  Lines lines;
  Scanned<From, To> tensor;
};

template <typename... Ts>
struct SeveralTensors {
  using Total = Tuple<Ts...>;
  static constexpr int kWidth = WidthOf<Ts...>();

  __device__ Total load(const Place& place) const {
    Total total;
    pair_up(tensors, total, [&](const auto& tensor, auto& member) {
      member = tensor.from[offset_of(place, lines.length, lines.inner)];
    });
    return total;
  }
  __device__ void store(const Place& place, Total total) const {
    pair_up(tensors, total, [&](const auto& tensor, const auto& member) {
      tensor.to[offset_of(place, lines.length, lines.inner)] = member;
    });
  }

  template <typename Tensors, typename Members, typename F>
  __device__ static void pair_up(const Tensors& tensors, Members& members, F f) {
    f(tensors.first, members.first);
    if constexpr (requires { members.rest; }) pair_up(tensors.rest, members.rest, f);
  }

  Lines lines;
  Tuple<Scanned<Ts, Ts>...> tensors;
};

// Inclusive totals along each line. A user's combiner names its Total; the built-in ones take
// narrow floats as float. `scratch` has the plan's board_bytes.
template <typename Combine, typename... From, typename... To>
void Scan(Call& call, const Lines& lines, char* scratch, Scanned<From, To>... tensors) {
  const ScopedStep step(call, "scan");
  if constexpr (sizeof...(From) > 1) {
    LaunchScan<Combine>(call, lines, SeveralTensors<From...>{lines, {tensors...}}, scratch);
  } else if constexpr (requires { typename Combine::Total; }) {
    LaunchScan<Combine>(call, lines, OneTensor<From..., From..., To...>{lines, tensors...},
                        scratch);
  } else {
    LaunchScan<Combine>(call, lines, OneTensor<Wide<From>..., From..., To...>{lines, tensors...},
                        scratch);
  }
}

}  // namespace tdsl
