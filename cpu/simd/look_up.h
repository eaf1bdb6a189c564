// Shuffles from two vectors, by a table.
#pragma once

#include "cpu/simd/vectors.h"

namespace jaxops::cpu {

// Lane i of the result is lane index[i] % (2 * lanes) of a and b laid end to end.
template <class V, class I>
JAXOPS_INLINE V permute(V a, V b, I index) {
#ifdef __AVX512VBMI__
  if constexpr (sizeof a == 64) {
    constexpr int kSize = sizeof(LaneOf<V>);
    const auto x = __m512i(a), y = __m512i(b), i = __m512i(index);
    if constexpr (kSize == 1) return V(_mm512_permutex2var_epi8(x, i, y));
    if constexpr (kSize == 2) return V(_mm512_permutex2var_epi16(x, i, y));
    if constexpr (kSize == 4) return V(_mm512_permutex2var_epi32(x, i, y));
  }
#endif
  return (index & kLanesOf<V>) == 0 ? permute(a, index) : permute(b, index);
}

}  // namespace jaxops::cpu
