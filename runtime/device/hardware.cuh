// The operations that are written one way for nvcc and another for the emulator.
#pragma once

#include <cuda_runtime.h>

namespace tdsl {

// shared<T>() is the block's one T in shared memory, uninitialized. Two objects that are live at
// once need two types.
//
// load_global and store_global move a Word of 1, 2, 4, 8 or 16 bytes in one access, to or from
// global memory that is aligned to the Word's size.

#ifdef __CUDACC__

template <typename T>
__device__ __forceinline__ T& shared() {
  __shared__ T object;
  return object;
}

template <typename Word>
__device__ __forceinline__ Word load_global(const Word* address) {
  return *address;
}

template <typename Word>
__device__ __forceinline__ void store_global(Word* address, Word word) {
  *address = word;
}

#else

template <typename T>
T& shared() {
  static char key;
  return *static_cast<T*>(emulator::SharedMemory(&key, sizeof(T)));
}

template <typename Word>
Word load_global(const Word* address) {
  Word word;
  emulator::LoadGlobal(&word, address, sizeof(Word));
  return word;
}

template <typename Word>
void store_global(Word* address, Word word) {
  emulator::StoreGlobal(address, &word, sizeof(Word));
}

#endif

}  // namespace tdsl
