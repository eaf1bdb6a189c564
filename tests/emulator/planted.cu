// A kernel with a choice of faults, to show that the emulator catches each.
#include "cuda/device/elements.cuh"
#include "ffi/runtime/call.h"

namespace jaxops::cuda {
namespace {

enum Fault {
  kNone,
  kOverrun,
  kSharedOverrun,
  kMisaligned,
  kNoBarrier,
  kNoWait,
  kUnwritten,
  kTooBig,
  kHostRead
};

// Gives each thread the sum of the vector of the thread before it. The first keeps its own.
__global__ void planted(const float* x, float* y, Fault fault) {
  const int t = threadIdx.x;
  float* tile = shared_memory<float>();
  if (fault == kNoWait) {
    copy_async(tile + 4 * t, x + 4 * t);
  } else {
    store(tile + 4 * t, load<4>(x + 4 * t + (fault == kMisaligned && t == 0)));
  }
  if (fault != kNoBarrier) __syncthreads();
  const auto v = load<4>(tile + 4 * (fault == kSharedOverrun ? t + 1 : max(t - 1, 0)));
  if (fault != kUnwritten || t != 7) y[t + (fault == kOverrun)] = v[0] + v[1] + v[2] + v[3];
}

JAXOPS_HANDLER(planted, call) {
  const Buffer x = call.operand(0), y = call.result(0);
  const auto fault = static_cast<Fault>(call.integer("fault"));
  if (fault == kHostRead) require(*x.as<float>() == 0, "the first element must be 0");
  const Grid grid{1, y.size(), fault == kTooBig ? limits().shared_bytes + 1 : x.bytes()};
  launch_kernel(call.device(), planted, grid, x.as<float>(), y.as<float>(), fault);
}

}  // namespace
}  // namespace jaxops::cuda
