// Scatters that give the same bits in every run, as steps of a call. The positions are sorted, so
// that the updates of one place are neighbours, in their first order.
#pragma once

#include "runtime/host/scan.cuh"
#include "runtime/host/sort.h"

namespace tdsl {

// The base is [outer, size, inner], and the updates are `lines`.
template <typename Position>
struct SortedPositions {
  __device__ bool is_inside(int64_t i) const { return sorted[i] >= 0 && sorted[i] < size; }
  __device__ bool starts_run(int64_t i) const { return i == 0 || sorted[i - 1] != sorted[i]; }
  __device__ bool ends_run(int64_t i) const { return i + 1 == lines.length || starts_run(i + 1); }

  // These take a place along the sorted positions.
  __device__ int64_t in_updates(const Place& place) const {
    return offset_of({place.outer, order[place.position], place.column}, lines.length, lines.inner);
  }
  __device__ int64_t in_base(const Place& place) const {
    return offset_of({place.outer, sorted[place.position], place.column}, size, lines.inner);
  }

  Lines lines;
  int64_t size;
  const Position* sorted;
  const int64_t* order;
};

// It takes two arrays from the front of `scratch`.
template <typename Position>
SortedPositions<Position> SortPositions(Call& call, const Lines& lines, int64_t size,
                                        const Position* positions, char*& scratch) {
  auto* sorted = reinterpret_cast<Position*>(scratch);
  auto* order = reinterpret_cast<int64_t*>(scratch += Padded(lines.length * 8));
  scratch += Padded(lines.length * 8);
  // Read as unsigned, a negative position is past the limit too.
  const uint64_t negative = uint64_t{1} << (8 * sizeof(Position) - 1);
  const auto limit = static_cast<uint64_t>(size);
  const Keys keys = {Keys::kUnsigned, sizeof(Position), limit < negative ? limit : negative};
  Sort(call, {{1, lines.length, 1}, lines.length, keys}, positions, sorted, order, scratch);
  return {lines, size, sorted, order};
}

template <typename T, typename Position>
__global__ void __launch_bounds__(kFlatThreads)
    write_last_of_runs(const SortedPositions<Position> positions, const T* updates, T* base) {
  const Place place = place_of(flat_index(), positions.lines.length, positions.lines.inner);
  if (place.outer < positions.lines.outer && positions.is_inside(place.position) &&
      positions.ends_run(place.position)) {
    base[positions.in_base(place)] = updates[positions.in_updates(place)];
  }
}

// Writes each slice of the updates at its position in the base, unless that is outside it. Of
// several for one position, the last wins.
template <typename T, typename Position>
void ScatterLast(Call& call, const Lines& lines, int64_t size, const Position* positions,
                 const T* updates, T* base, char* scratch) {
  const ScopedStep step(call, "scatter");
  if (lines.elements() == 0 || size == 0) return;
  SortedPositions sorted = SortPositions(call, lines, size, positions, scratch);
  const auto write = [&]<typename Word>(const Word* from, Word* to) {
    Launch(call, write_last_of_runs<Word, Position>, FlatBlocks(sorted.lines.elements()),
           kFlatThreads, sorted, from, to);
  };
  const uint64_t slice_bytes = lines.inner * sizeof(T);
  const uint64_t starts = reinterpret_cast<uintptr_t>(updates) | reinterpret_cast<uintptr_t>(base);
  if ((starts | slice_bytes) % sizeof(uint4) != 0) return write(updates, base);
  sorted.lines.inner = static_cast<int64_t>(slice_bytes / sizeof(uint4));
  write(reinterpret_cast<const uint4*>(updates), reinterpret_cast<uint4*>(base));
}

template <typename T>
struct RunTotal {
  T value;
  bool has_start;
};

// Under this, a scan starts afresh with each run.
template <typename Reducer>
struct WithinRuns {
  template <typename T>
  __device__ RunTotal<T> operator()(RunTotal<T> a, RunTotal<T> b) const {
    return b.has_start ? b : RunTotal<T>{Reducer()(a.value, b.value), a.has_start};
  }
};

template <typename Reducer, typename T, typename Position>
struct SortedUpdates {
  using Total = RunTotal<Wide<T>>;
  static constexpr int kWidth = 2 * sizeof(Wide<T>);

  __device__ Total load(const Place& place) const {
    return {cast<Wide<T>>(updates[positions.in_updates(place)]),
            positions.starts_run(place.position)};
  }
  __device__ void store(const Place& place, Total total) const {
    if (!positions.is_inside(place.position) || !positions.ends_run(place.position)) return;
    T& element = base[positions.in_base(place)];
    element = cast<T>(Reducer()(cast<Wide<T>>(element), total.value));
  }

  SortedPositions<Position> positions;
  const T* updates;
  T* base;
};

// Likewise, but combines them all into the base. Narrow floats are rounded once.
template <typename Reducer, typename T, typename Position>
void Scatter(Call& call, const Lines& lines, int64_t size, const Position* positions,
             const T* updates, T* base, char* scratch) {
  const ScopedStep step(call, "scatter");
  if (lines.elements() == 0 || size == 0) return;
  const SortedUpdates<Reducer, T, Position> source = {
      SortPositions(call, lines, size, positions, scratch), updates, base};
  LaunchScan<WithinRuns<Reducer>>(call, lines, source, scratch);
}

}  // namespace tdsl
