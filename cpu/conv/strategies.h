// The table of the strategies for a convolution.
#pragma once

#include "cpu/conv/pixels.h"

namespace jaxops::cpu::conv {

enum class Pass { kForward, kInputGradient, kKernelGradient };

struct Strategy {
  const char* name;
  // Returns false, having written nothing, to leave the call to the next strategy. Each one's own
  // file says when it does. That never depends on the values of the images or of the cotangents.
  bool (*run)(Device device, Pass pass, const Conv& call, const Mask& mask);
};

using Run = bool(Device, Pass, const Conv&, const Mask&);
Run run_planar, run_sliding, run_depthwise, run_winograd, run_flipped, run_padded, run_direct;

constexpr Strategy kPlanar{.name = "conv planar", .run = run_planar};
constexpr Strategy kSliding{.name = "conv sliding", .run = run_sliding};
constexpr Strategy kDepthwise{.name = "conv depthwise", .run = run_depthwise};
constexpr Strategy kWinograd{.name = "conv winograd", .run = run_winograd};
constexpr Strategy kFlipped{.name = "conv flipped", .run = run_flipped};
constexpr Strategy kPadded{.name = "conv padded", .run = run_padded};
constexpr Strategy kDirect{.name = "conv direct", .run = run_direct};

// The first that accepts a call runs it. The last accepts any.
inline constexpr Strategy kStrategies[] = {kPlanar,  kSliding, kDepthwise, kWinograd,
                                           kFlipped, kPadded,  kDirect};

// Calls f(A{}) for A, the call's type of sums.
template <class F>
void with_sums(const Conv& call, F&& f) {
  call.x.type == DType::kF64 ? f(double{}) : f(float{});
}

}  // namespace jaxops::cpu::conv
