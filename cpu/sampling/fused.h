// The commonest narrow pixels: float32 and uint8. These kernels do what the rows of narrow.h do,
// but a vector of points stays in registers from its loads on. They take one plane of a block whose
// offsets count bytes and whose `loads_fit`.
#pragma once

#include "cpu/sampling/narrow.h"

namespace jaxops::cpu {

// Writes the values of whole vectors of points. `fill` is the plane's.
using FusedBlend = void (*)(const Interpolation& c, const Block<float>& block, const void* plane,
                            const float* fill, void* to);
// Adds each tap's dot product with the cotangent to its row.
using FusedMultiply = void (*)(const Interpolation& c, const Block<float>& block, const void* plane,
                               Rows cotangent, Rows products);

// The kernels for a call with narrow pixels, or null.
FusedBlend fused_blend(const Interpolation& c);
FusedMultiply fused_multiply(const Interpolation& c);

}  // namespace jaxops::cpu
