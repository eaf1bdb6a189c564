// The emulated runtime: a device with the limits of a real one, but by default few multiprocessors,
// so that small inputs fill it.
#include "tests/emulator/device.h"

#include <dlfcn.h>
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cfenv>
#include <fstream>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <utility>

namespace emulator {
namespace {

const char* last_failure;
std::map<const void*, size_t> granted_shared_bytes;

int setting(const char* name, int otherwise) {
  const char* chosen = getenv(name);
  return chosen ? atoi(chosen) : otherwise;
}

int capability() { return setting("JAXOPS_EMULATOR_SM", 90); }

int most_shared_bytes() { return (capability() >= 90 ? 227 : capability() >= 80 ? 99 : 64) << 10; }

cudaError_t refuse(const char* failure) {
  last_failure = failure;
  return cudaErrorLaunchFailure;
}

// Appends the kernel's address in the module to the file $JAXOPS_EMULATOR_LOG.
void log_once(const void* kernel) {
  static std::set<const void*> seen;
  const char* path = getenv("JAXOPS_EMULATOR_LOG");
  Dl_info module;
  if (path && seen.insert(kernel).second && dladdr(kernel, &module)) {
    std::ofstream(path, std::ios::app)
        << static_cast<const char*>(kernel) - static_cast<const char*>(module.dli_fbase) << '\n';
  }
}

}  // namespace

Order order;

std::vector<unsigned> ordered(size_t count) {
  static std::minstd_rand random;
  std::vector<unsigned> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (order == kAscending) random.seed();  // so a call's shuffles do not depend on earlier calls
  if (order == kDescending) std::reverse(numbers.begin(), numbers.end());
  if (order == kShuffled) std::shuffle(numbers.begin(), numbers.end(), random);
  return numbers;
}

Memory allocate(size_t size) {
  void* data;
  if (posix_memalign(&data, 16, size)) throw std::bad_alloc();
  return {static_cast<char*>(memset(data, poison(), size)), free};
}

std::vector<std::span<char>> arrays;

void guard_arrays(bool guarded) {
  for (const std::span<char> array : arrays) {
    (guarded ? __asan_poison_memory_region : __asan_unpoison_memory_region)(array.data(),
                                                                            array.size());
  }
}

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, size_t parameter_bytes,
                   void (*thread)(void*), void* closure) {
  const dim3 g = gridDim = config.gridDim, b = blockDim = config.blockDim;
  const size_t blocks = size_t{g.x} * g.y * g.z, threads = size_t{b.x} * b.y * b.z;
  if (blocks == 0 || g.x > INT32_MAX || max(g.y, g.z) > 65535) return refuse("invalid grid size");
  if (threads == 0 || threads > 1024 || b.z > 64) return refuse("invalid block size");
  if (parameter_bytes > 4096) return refuse("too many bytes of kernel parameters");
  if (config.dynamicSmemBytes > granted_shared_bytes.try_emplace(kernel, 48 << 10).first->second) {
    return refuse("too much shared memory");
  }
  log_once(kernel);
  // XLA's threads flush denormals, and a card does not.
  std::fenv_t environment;
  std::fegetenv(&environment);
  std::fesetenv(FE_DFL_ENV);
  const char* failure = nullptr;
  guard_arrays(false);
  for (unsigned i : ordered(blocks)) {
    blockIdx = dim3(i % g.x, i / g.x % g.y, i / g.x / g.y);
    if ((failure = run_block(config.dynamicSmemBytes, thread, closure))) break;
  }
  guard_arrays(true);
  std::fesetenv(&environment);
  return failure ? refuse(failure) : cudaSuccess;
}

}  // namespace emulator

using namespace emulator;

const char* cudaGetErrorString(cudaError_t) { return last_failure; }

cudaError_t cudaGetDevice(int* ordinal) {
  *ordinal = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const int values[] = {setting("JAXOPS_EMULATOR_MULTIPROCESSORS", 2), most_shared_bytes(),
                        capability() / 10, capability() % 10};
  *value = values[attribute];
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute, int value) {
  if (value > most_shared_bytes()) return refuse("too much shared memory");
  if (std::exchange(granted_shared_bytes[kernel], value) == size_t(value)) {
    return refuse("a kernel's shared memory was set twice");
  }
  return cudaSuccess;
}
