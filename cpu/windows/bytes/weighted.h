// Sums from bytes into bytes, with integer weights.
//
// The first pass is bound by loads, so it skips rows that nothing reads. Strips that fit L1 are
// slower.
#pragma once

#include "cpu/windows/separable/strategy.h"
#include "ffi/weighted.h"

namespace jaxops::cpu {

// Returns false, having done nothing, if integers of 16 bits are too coarse for the call or floats
// are faster. It takes every call in fixed point.
bool try_bytes(Device device, const Weighted& call);

inline constexpr Strategy kBytes{.name = "bytes"};

}  // namespace jaxops::cpu
