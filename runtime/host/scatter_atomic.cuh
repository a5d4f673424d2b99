// Scatters of 32- and 64-bit integers, whose sums and extremes are the same in any order.
#pragma once

#include <type_traits>

#include "runtime/device/lines.cuh"
#include "runtime/device/reducers.cuh"
#include "runtime/host/call.h"

namespace tdsl {

template <typename Reducer, typename T>
__device__ __forceinline__ void combine_atomically(T* address, T value) {
  // CUDA's own types: it adds only unsigned 64-bit numbers, and int64_t may be `long`.
  using Unsigned = std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>;
  using Word = std::conditional_t<std::is_signed_v<T> && !std::is_same_v<Reducer, Sum>,
                                  std::make_signed_t<Unsigned>, Unsigned>;
  auto* word = reinterpret_cast<Word*>(address);
  if constexpr (std::is_same_v<Reducer, Sum>) atomicAdd(word, static_cast<Word>(value));
  if constexpr (std::is_same_v<Reducer, Max>) atomicMax(word, static_cast<Word>(value));
  if constexpr (std::is_same_v<Reducer, Min>) atomicMin(word, static_cast<Word>(value));
}

template <typename Reducer, typename T, typename Position>
__global__ void __launch_bounds__(kFlatThreads)
    scatter_atomically(const Lines lines, int64_t size, const Position* positions, const T* updates,
                       T* base) {
  Place place = place_of(flat_index(), lines.length, lines.inner);
  if (place.outer >= lines.outer) return;
  place.position = positions[place.position];
  if (place.position < 0 || place.position >= size) return;
  combine_atomically<Reducer>(base + offset_of(place, size, lines.inner), updates[flat_index()]);
}

// Combines each slice of the updates, which are `lines`, into its position in the base, which is
// [outer, size, inner], unless that is outside it.
template <typename Reducer, typename T, typename Position>
void ScatterAtomically(Call& call, const Lines& lines, int64_t size, const Position* positions,
                       const T* updates, T* base) {
  const ScopedStep step(call, "scatter");
  Launch(call, scatter_atomically<Reducer, T, Position>,
         size == 0 ? 0 : FlatBlocks(lines.elements()), kFlatThreads, lines, size, positions,
         updates, base);
}

}  // namespace tdsl
