// A square tile of a matrix, for kernels that read some tensors along its rows and others along its
// columns. Those go through shared memory, so that every global access is coalesced.
#pragma once

#include "runtime/device/hardware.cuh"
#include "runtime/device/memory.cuh"

namespace tdsl {

// This thread's share of one tile, as runs of `Width` along its rows. `Width` divides both sides of
// the matrix. Lanes outside the matrix touch no memory.
template <int Width>
class Tile {
 public:
  static constexpr int kSide = 64;
  static constexpr int kThreads = 256;
  template <typename T>
  using Lanes = Vec<T, kSide * kSide / kThreads>;

  // Tiles are numbered along the rows of the matrix, and on into the next matrix.
  __device__ Tile(int rows, int columns, unsigned number) : rows_(rows), columns_(columns) {
    const unsigned across = (columns + kSide - 1) / kSide;
    const unsigned down = (rows + kSide - 1) / kSide;
    top_ = static_cast<int>(number / across % down) * kSide;
    left_ = static_cast<int>(number % across) * kSide;
  }

  // For a tensor whose rows are contiguous. address_of takes a row and a column of the matrix.
  template <typename F>
  __device__ __forceinline__ auto load(F address_of) const {
    Lanes<std::decay_t<decltype(*address_of(0, 0))>> result{};
    for_each_run(rows_ - top_, columns_ - left_, [&](int row, int column, int first_lane) {
      const auto run = tdsl::load<Width>(address_of(top_ + row, left_ + column));
#pragma unroll
      for (int i = 0; i < Width; ++i) result.lanes[first_lane + i] = run.lanes[i];
    });
    return result;
  }

  // For a tensor whose columns are contiguous. Every thread of the block must call this.
  template <typename F>
  __device__ __forceinline__ auto load_transposed(F address_of) const {
    using T = std::decay_t<decltype(*address_of(0, 0))>;
    // One more word in each line puts the elements of a column in different banks.
    constexpr int kPitch = kSide + (sizeof(T) < 4 ? 4 / sizeof(T) : 1);
    T* staged = shared<Vec<T, kSide * kPitch>>().lanes;
    for_each_run(columns_ - left_, rows_ - top_, [&](int column, int row, int) {
      const auto run = tdsl::load<Width>(address_of(top_ + row, left_ + column));
#pragma unroll
      for (int i = 0; i < Width; ++i) staged[column * kPitch + row + i] = run.lanes[i];
    });
    __syncthreads();
    const auto result = generate(
        [&](int row, int column) { return staged[(column - left_) * kPitch + row - top_]; });
    __syncthreads();  // The next tensor may use the same memory.
    return result;
  }

  // f(row, column), or f(row, column, lane), in each lane.
  template <typename F>
  __device__ __forceinline__ auto generate(F f) const {
    Lanes<decltype(at_lane(f, 0, 0, 0))> result{};
    for_each([&](int row, int column, int i) { result.lanes[i] = at_lane(f, i, row, column); });
    return result;
  }

  template <typename F, typename Value>
  __device__ __forceinline__ void store(F address_of, const Value& value) const {
    for_each_run(rows_ - top_, columns_ - left_, [&](int row, int column, int first_lane) {
      tdsl::store<Width>(address_of(top_ + row, left_ + column),
                         tdsl::generate<Width>([&](int i) { return lane(value, first_lane + i); }));
    });
  }

  template <typename F, typename Value>
  __device__ __forceinline__ void scatter(F address_of, const Value& value) const {
    for_each([&](int row, int column, int i) { *address_of(row, column) = lane(value, i); });
  }

 private:
  // Visits the runs that start within the first `lines` by `length` elements of the tile.
  template <typename F>
  __device__ __forceinline__ static void for_each_run(int lines, int length, F f) {
    constexpr int kAcross = kSide / Width;
    const int start = static_cast<int>(threadIdx.x % kAcross) * Width;
#pragma unroll
    for (int run = 0; run < kSide * kAcross / kThreads; ++run) {
      const int line = static_cast<int>(threadIdx.x / kAcross) + run * (kThreads / kAcross);
      if (line < lines && start < length) f(line, start, run * Width);
    }
  }

  template <typename F>
  __device__ __forceinline__ void for_each(F f) const {
    for_each_run(rows_ - top_, columns_ - left_, [&](int row, int column, int first_lane) {
#pragma unroll
      for (int i = 0; i < Width; ++i) f(top_ + row, left_ + column + i, first_lane + i);
    });
  }

  int rows_;
  int columns_;
  int top_;
  int left_;
};

}  // namespace tdsl
