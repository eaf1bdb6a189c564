// Keeps the results of Winograd's transform as local as direct sums.
#pragma once

#include "cpu/conv/strategies.h"

namespace jaxops::cpu::conv {

// The transform mixes the taps within a window and relies on cancellation. That would let an
// element under a zero weight change a result's rounding, and would give negative sums of
// nonnegative products. So every weight must be finite and nonzero, and each channel of the result
// must have weights of both signs.
bool can_transform_weights(Device device, Pass pass, const Conv& call);

// Cancellation turns an infinity into a NaN, and can overflow. This replaces each element of the
// result that is not finite by its direct sum, and changes no other.
void recompute_non_finite(Device device, Pass pass, const Conv& call, const Mask& mask);

}  // namespace jaxops::cpu::conv
