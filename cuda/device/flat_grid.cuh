// For kernels that number their threads flat, over arrays that may pass 2^31 elements.
#pragma once

#include "cuda/device/elements.cuh"
#include "cuda/device/wide_divider.cuh"

namespace jaxops::cuda {

constexpr int kFlatThreads = 256;

// A grid with at least `threads` threads, and a thread's number in it.
inline Grid flat_grid(int64_t threads) {
  return {ceil_div<int64_t>(threads, kFlatThreads), kFlatThreads};
}

JAXOPS_DEVICE int64_t flat_thread() { return int64_t{blockIdx.x} * kFlatThreads + threadIdx.x; }

}  // namespace jaxops::cuda
