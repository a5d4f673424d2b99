// Launches a kernel over a table of tensors.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/device/batch.cuh"
#include "runtime/host/call.h"

namespace tdsl {

template <typename Item>
struct BatchEntry {
  int64_t blocks;
  Item item;
};

// `shared` are the arguments that are the same for all entries.
template <typename Item, int Capacity, size_t Count, typename... Parameters, typename... Shared>
void LaunchBatch(Call& call, void (*kernel)(Batch<Item, Capacity>, Parameters...), int threads,
                 const BatchEntry<Item> (&entries)[Count], const Shared&... shared) {
  static_assert(Count <= Capacity);
  static_assert((sizeof(Batch<Item, Capacity>) + ... + sizeof(Parameters)) <= 4096,
                "the most that a kernel may take before CUDA 12.1");
  Batch<Item, Capacity> batch{};
  int64_t blocks = 0;
  for (const BatchEntry<Item>& entry : entries) {
    batch.items[batch.count] = entry.item;
    batch.first_block[batch.count++] = static_cast<int>(blocks);
    blocks += entry.blocks;
  }
  Launch(call, kernel, blocks, threads, batch, shared...);
}

}  // namespace tdsl
