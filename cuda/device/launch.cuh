// The one way to launch a kernel, and what a launcher may ask about the device.
#pragma once

#include <cuda_runtime.h>

#include "ffi/runtime/types.h"

#define JAXOPS_DEVICE __device__ __forceinline__

namespace jaxops::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;

// The shared memory that a block gets on every device without asking for more.
constexpr int kDefaultSharedBytes = 48 << 10;

struct Limits {
  int multiprocessors;
  int shared_bytes;  // the most for one block
  int capability;    // 90 for compute capability 9.0
};

// The limits of the device that the current call runs on.
Limits limits();

struct Extent {
  int64_t x, y, z;
  Extent(int64_t x, int64_t y = 1, int64_t z = 1) : x(x), y(y), z(z) {}
};

// Kernels use dynamic shared memory only, through `shared_memory()` of ptx.cuh.
struct Grid {
  Extent blocks, threads;
  int64_t shared_bytes = 0;
};

// Throws if `status` is an error.
void check(cudaError_t status);

// Checks `grid`, and lets `kernel` have its shared memory.
cudaLaunchConfig_t configure(Device device, const void* kernel, const Grid& grid);

// Queues `kernel` on the call's stream. Throws if the device refuses it.
template <class... Parameters>
void launch_kernel(Device device, void (*kernel)(Parameters...), const Grid& grid,
                   const std::type_identity_t<Parameters>&... arguments) {
  const cudaLaunchConfig_t config = configure(device, reinterpret_cast<const void*>(kernel), grid);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace jaxops::cuda
