#include <mutex>
#include <set>

#include "cuda/device/launch.cuh"
#include "ffi/runtime/call.h"
#include "xla/ffi/api/c_api.h"

namespace jaxops {

const bool kHostMemory = false;

namespace cuda {
namespace {

cudaStream_t stream_of(Device device) {
  XLA_FFI_Stream_Get_Args args{XLA_FFI_Stream_Get_Args_STRUCT_SIZE, nullptr, device.context,
                               nullptr};
  if (XLA_FFI_Error* error = device.api->XLA_FFI_Stream_Get(&args)) {
    XLA_FFI_Error_Destroy_Args destroy{XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
    device.api->XLA_FFI_Error_Destroy(&destroy);
    throw std::runtime_error("XLA gave the call no CUDA stream");
  }
  return static_cast<cudaStream_t>(args.stream);
}

dim3 narrow(const Extent& e) {
  require(e.x <= INT32_MAX && e.y <= UINT16_MAX && e.z <= UINT16_MAX,
          "the arrays must fit in one CUDA grid");
  return dim3(e.x, e.y, e.z);
}

int current_device() {
  int ordinal;
  check(cudaGetDevice(&ordinal));
  return ordinal;
}

// Lets `kernel` have all of the device's shared memory, once, so no later launch needs more.
void grant_shared_memory(const void* kernel) {
  static std::mutex mutex;
  static auto& granted = *new std::set<std::pair<int, const void*>>;  // calls may outlive statics
  const std::pair key(current_device(), kernel);
  const std::lock_guard lock(mutex);
  if (granted.contains(key)) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             limits().shared_bytes));
  granted.insert(key);
}

}  // namespace

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

Limits limits() {
  auto get = [ordinal = current_device()](cudaDeviceAttr attribute) {
    int value;
    check(cudaDeviceGetAttribute(&value, attribute, ordinal));
    return value;
  };
  return {get(cudaDevAttrMultiProcessorCount), get(cudaDevAttrMaxSharedMemoryPerBlockOptin),
          10 * get(cudaDevAttrComputeCapabilityMajor) + get(cudaDevAttrComputeCapabilityMinor)};
}

cudaLaunchConfig_t configure(Device device, const void* kernel, const Grid& grid) {
  if (grid.shared_bytes > kDefaultSharedBytes) grant_shared_memory(kernel);
  cudaLaunchConfig_t config{};
  config.gridDim = narrow(grid.blocks);
  config.blockDim = narrow(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream_of(device);
  return config;
}

}  // namespace cuda
}  // namespace jaxops
