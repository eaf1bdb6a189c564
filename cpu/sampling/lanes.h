// The vectors of points on which the CPU runs the formulas of ffi/points.h.
#pragma once

#include "cpu/simd/gather.h"
#include "ffi/points.h"

namespace jaxops::cpu {

template <class S>
struct Lanes {
  using Scalar = S;
  using Real = Vec<S>;
  using Int = MaskOf<Real>;

  static JAXOPS_INLINE Real real(S value) { return splat<Real>(value); }
  static JAXOPS_INLINE Int integer(int32_t value) { return splat<Int>(value); }
  static JAXOPS_INLINE Real floor(Real v) { return whole<true>(v); }
  static JAXOPS_INLINE Real rint(Real v) { return whole<false>(v); }
  static JAXOPS_INLINE Real abs(Real v) { return Real(Int(v) & ~Int(real(-0.0))); }
  static JAXOPS_INLINE bool any(Int mask) { return any_lane(mask); }

  static JAXOPS_INLINE Real remainder(Real v, int32_t period) {
    return any(abs(v) >= real(period)) ? far_remainder(v, period) : v;
  }

  // Indices are at most a period away, so one step nearly always brings them in.
  static JAXOPS_INLINE Int fold(Int index, int32_t n, FillMode mode) {
    const Int start = integer(0), last = integer(n - 1);
    if (mode <= FillMode::kEdge || n == 1) return clamped(index, start, last);
    if (mode == FillMode::kWrap) {
      index = index < start ? index + n : index > last ? index - n : index;
    } else {
      const int32_t repeated = mode == FillMode::kSymmetric;
      index = index < start ? -repeated - index : index;
      index = index > last ? last + last + repeated - index : index;
    }
    return any((index < start) | (index > last)) ? far_fold(index, n, mode) : index;
  }

 private:
  [[gnu::noinline]] static Real far_remainder(Real v, S period) {
    const Real size = abs(v);
    if (!any(size > real(1 << 23))) {  // every step is then exact
      Real rest = size - floor(size / period) * period;
      rest = rest < real(0) ? rest + period : rest;
      return v < real(0) ? -rest : rest;
    }
    for (int i = 0; i < kLanes<S>; ++i) v[i] = std::fmod(v[i], period);
    return v;
  }

  [[gnu::noinline]] static Int far_fold(Int index, int32_t n, FillMode mode) {
    for (int i = 0; i < kLanes<S>; ++i) index[i] = jaxops::fold(int32_t(index[i]), n, mode);
    return index;
  }
};

// Whether a weight is not 0. Testing its bits keeps the choice of a pointer in integer registers.
template <class A>
JAXOPS_INLINE bool is_weighted(const A* weight) {
  std::make_unsigned_t<LaneOf<MaskOf<Vec<A>>>> bits;
  std::memcpy(&bits, weight, sizeof bits);
  return bits << 1 != 0;
}

// sum + weight * value, except that a weight of 0 passes not even a NaN.
template <class V>
JAXOPS_INLINE V add_weighted(V sum, V weight, V value) {
  return weight != V{} ? sum + weight * value : sum;
}

}  // namespace jaxops::cpu
