// The weighted engine: each output is a separable weighted sum of a window of inputs.
#pragma once

#include "ffi/runtime/plan.h"

namespace jaxops {

// A tap of weight zero passes nothing, not even a NaN. Integer results round half away from zero
// and saturate.
enum class Arithmetic {
  // Sums in the type of the weights.
  kReal,
  // An exact integer mean: every tap weighs 1, and a window's one weight is its divisor along that
  // axis. The weights are double unless float holds every sum and rounds every quotient right.
  // Kernels may assume that the divisor along an axis is at most max(taps, regular).
  kMean,
  // uint8 to uint8 along one axis, exactly: the weights are multiples of 2^-22, and no sum of
  // products leaves int32. The other axes are the identity.
  kFixed,
};

constexpr int kFixedBits = 22;

// The element types are the same (any float, or an integer of 8 or 16 bits), or `x` is an 8-bit
// integer and `y` a float of at most 32 bits. Neither array is empty.
struct Weighted {
  Plan plan;
  Arithmetic arithmetic;
  DType weight_type;  // kF64 for float64 data and for large means, else kF32
  // Whether the sums are to become integers. Their order must then not depend on `plan.outer`.
  bool steady;
  Buffer x, y;
  Buffer scratch;  // has no data unless the primitive asked for it
};

void launch(Device device, const Weighted& call);

}  // namespace jaxops
