// Maxima of floats, in which a NaN wins.
#pragma once

#include "cpu/simd/vectors.h"

namespace jaxops::cpu {

// `max` keeps a NaN in its second argument, and a mask of ones is a NaN too.
template <class V>
JAXOPS_INLINE V greatest(V a, V b) {
#ifdef __AVX512F__
  if constexpr (std::is_same_v<V, Vec<float, 16>>)
    return _mm512_mask_max_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a);
#endif
  return V(MaskOf<V>(max(b, a)) | (b != b));
}

// One comparison finds a NaN in either b or c.
template <class V>
JAXOPS_INLINE V greatest(V a, V b, V c) {
#ifdef __AVX512F__
  if constexpr (std::is_same_v<V, Vec<float, 16>>) {
    return _mm512_mask_max_ps(splat<V>(std::numeric_limits<float>::quiet_NaN()),
                              _mm512_cmp_ps_mask(b, c, _CMP_ORD_Q), max(b, c), a);
  }
#endif
  return V(MaskOf<V>(max(max(b, c), a)) | unordered(b, c));
}

}  // namespace jaxops::cpu
