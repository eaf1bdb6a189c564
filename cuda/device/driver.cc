// What jaxops/cuda_compatibility.py compares, to tell whether the kernels can run. No query creates
// a context. nvcc compiles this file, but the emulator does not.
#include <cuda_runtime.h>

#include "ffi/runtime/exports.h"

namespace jaxops {
namespace {

// Versions of CUDA are 1000 * major + 10 * minor.
QueryResult get_toolkit_version() { return CUDART_VERSION; }

// Returns 0 with no driver.
QueryResult get_driver_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

// The entries of CMake's CUDA_ARCHITECTURES that the module holds, separated by colons.
QueryResult get_architectures() { return std::string(JAXOPS_CUDA_ARCHITECTURES); }

// 10 * major + minor for each visible GPU.
QueryResult get_compute_capabilities() {
  std::vector<int> capabilities;
  int device_count = 0;
  if (cudaGetDeviceCount(&device_count) != cudaSuccess) return capabilities;
  for (int device = 0; device < device_count; ++device) {
    int major = 0;
    int minor = 0;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
    cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
    capabilities.push_back(10 * major + minor);
  }
  return capabilities;
}

[[maybe_unused]] const bool registered = [] {
  queries() = {{"get_toolkit_version", get_toolkit_version},
               {"get_driver_version", get_driver_version},
               {"get_architectures", get_architectures},
               {"get_compute_capabilities", get_compute_capabilities}};
  return true;
}();

}  // namespace
}  // namespace jaxops
