// Loads and stores of a vector's first lanes, which touch no memory beyond them.
#pragma once

#include "cpu/simd/vectors.h"

namespace jaxops::cpu {

// The other lanes are zeros. `count` is at most a whole vector.
template <class T>
JAXOPS_INLINE Vec<T> load_first(const T* from, int count) {
#ifdef __AVX512F__
  if constexpr (sizeof(Vec<T>) == 64 && std::is_same_v<T, float>) {
    return Vec<T>(_mm512_maskz_loadu_ps(__mmask16((1u << count) - 1), from));
  }
#endif
#ifdef __AVX2__
  if constexpr (sizeof(Vec<T>) == 32 && std::is_same_v<T, float>) {
    return Vec<T>(_mm256_maskload_ps(from, __m256i(iota<Vec<int32_t>>() < count)));
  }
#endif
  if (count == kLanes<T>) [[likely]] {
    return load(from);
  }
  T lanes[kLanes<T>] = {};
  std::memcpy(lanes, from, count * sizeof(T));
  return load(lanes);
}

template <class T>
JAXOPS_INLINE void store_first(T* to, Vec<T> v, int count) {
#ifdef __AVX512F__
  if constexpr (sizeof v == 64 && std::is_same_v<T, float>) {
    return _mm512_mask_storeu_ps(to, __mmask16((1u << count) - 1), __m512(v));
  }
#endif
  if (count == kLanes<T>) [[likely]] {
    return store(to, v);
  }
#ifdef __AVX2__
  if constexpr (sizeof v == 32 && std::is_same_v<T, float>) {  // which is slow on Zen
    return _mm256_maskstore_ps(to, __m256i(iota<Vec<int32_t>>() < count), __m256(v));
  }
#endif
  T lanes[kLanes<T>];
  store(lanes, v);
  std::memcpy(to, lanes, count * sizeof(T));
}

}  // namespace jaxops::cpu
