// Stands in for CUB's radix sort of pairs with unsigned keys, as one launch of one thread.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>
#include <type_traits>

namespace cub {

template <typename T>
struct DoubleBuffer {
  DoubleBuffer(T* current, T* alternate) : d_buffers{current, alternate} {}

  T* Current() const { return d_buffers[selector]; }
  T* Alternate() const { return d_buffers[selector ^ 1]; }

  T* d_buffers[2];
  int selector = 0;
};

struct DeviceRadixSort {
  // As with CUB, the result lands in either buffer, and the other and the storage are overwritten.
  template <typename Key, typename Value, typename Count>
  static cudaError_t SortPairs(void* storage, size_t& storage_bytes, DoubleBuffer<Key>& keys,
                               DoubleBuffer<Value>& values, Count count, int begin_bit, int end_bit,
                               cudaStream_t stream) {
    static_assert(std::is_unsigned_v<Key>);
    if (begin_bit < 0 || end_bit <= begin_bit || end_bit > 8 * static_cast<int>(sizeof(Key))) {
      return cudaErrorInvalidValue;
    }
    // What its one-sweep sort asks for, with tiles smaller than on any GPU.
    const size_t passes = (end_bit - begin_bit + 7) / 8;
    const size_t needed = (passes * sizeof(Count) + (count / 2048 + 1) * 4 + 4) * kDigits;
    if (storage == nullptr) {
      storage_bytes = needed;
      return cudaSuccess;
    }
    if (storage_bytes < needed) return cudaErrorInvalidValue;

    cudaLaunchConfig_t config = {dim3(1), dim3(1)};
    config.stream = stream;
    const cudaError_t result = cudaLaunchKernelEx(&config, Run<Key, Value>, storage, needed, keys,
                                                  values, count, begin_bit, end_bit);
    keys.selector ^= passes % 2;
    values.selector ^= passes % 2;
    return result;
  }

 private:
  static constexpr size_t kDigits = 256;

  template <typename Key, typename Value>
  static void Run(void* storage, size_t storage_bytes, DoubleBuffer<Key> keys,
                  DoubleBuffer<Value> values, size_t count, int begin_bit, int end_bit) {
    for (size_t i = 0; i < storage_bytes; ++i) static_cast<volatile char*>(storage)[i] = -1;
    for (int bit = begin_bit; bit < end_bit; bit += 8) {
      const Key mask = (1 << std::min(8, end_bit - bit)) - 1;
      size_t starts[kDigits + 1] = {};
      for (size_t i = 0; i < count; ++i) ++starts[(keys.Current()[i] >> bit & mask) + 1];
      for (size_t digit = 0; digit < kDigits; ++digit) starts[digit + 1] += starts[digit];
      for (size_t i = 0; i < count; ++i) {
        const size_t to = starts[keys.Current()[i] >> bit & mask]++;
        keys.Alternate()[to] = keys.Current()[i];
        values.Alternate()[to] = values.Current()[i];
      }
      keys.selector ^= 1;
      values.selector ^= 1;
    }
  }
};

}  // namespace cub
