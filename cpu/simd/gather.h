// Vectors whose lanes are different points: gathering, interleaving and rounding them.
#pragma once

#include <array>
#include <cmath>

#include "cpu/simd/vectors.h"

namespace jaxops::cpu {

// `any`, in one instruction where there is one.
template <class M>
JAXOPS_INLINE bool any_lane(M mask) {
#ifdef __AVX512DQ__
  if constexpr (sizeof mask == 64) return _mm512_movepi32_mask(__m512i(mask)) != 0;
#endif
#ifdef __AVX2__
  if constexpr (sizeof mask == 32) return _mm256_movemask_epi8(__m256i(mask)) != 0;
#endif
  return any(mask);
}

// Rounds down to whole numbers, or to the nearest with halves to even.
template <bool kDown, class V>
JAXOPS_INLINE V whole(V v) {
  [[maybe_unused]] constexpr int kMode = kDown ? 9 : 8;
  [[maybe_unused]] constexpr bool kFloat = sizeof(LaneOf<V>) == 4;
#ifdef __AVX512F__
  if constexpr (sizeof v == 64 && kFloat) return _mm512_roundscale_ps(v, kMode);
  if constexpr (sizeof v == 64 && !kFloat) return _mm512_roundscale_pd(v, kMode);
#endif
#ifdef __AVX2__
  if constexpr (sizeof v == 32 && kFloat) return _mm256_round_ps(v, kMode);
  if constexpr (sizeof v == 32 && !kFloat) return _mm256_round_pd(v, kMode);
#endif
  for (int i = 0; i < kLanesOf<V>; ++i) v[i] = kDown ? std::floor(v[i]) : std::rint(v[i]);
  return v;
}

// Transposes each 16-byte block of four vectors of 32-bit lanes.
template <class V>
JAXOPS_INLINE std::array<V, 4> transpose_blocks(V a, V b, V c, V d) {
  const V ac0 = zip<0>(a, c), ac1 = zip<1>(a, c), bd0 = zip<0>(b, d), bd1 = zip<1>(b, d);
  return {zip<0>(ac0, bd0), zip<1>(ac0, bd0), zip<0>(ac1, bd1), zip<1>(ac1, bd1)};
}

// Lane i of result j is 32-bit word j at address(i). It reads 2 or 4 words there. Wide loads and
// shuffles are several times as fast as a gather instruction for each word.
template <int kWords, class F>
JAXOPS_INLINE std::array<Vec<int32_t>, kWords> gather_words(F address) {
  constexpr int N = kLanes<int32_t>;
  if constexpr (kWords == 4) {
    const auto every_fourth = [&](int i) JAXOPS_LAMBDA {
      return gather_blocks<N / 4>(
          [&](int b) JAXOPS_LAMBDA { return Vec<int32_t, 4>(load<16>(address(4 * b + i))); });
    };
    return transpose_blocks(every_fourth(0), every_fourth(1), every_fourth(2), every_fourth(3));
  } else {
    const auto pairs = [&](int i) JAXOPS_LAMBDA {
      return gather_blocks<N / 4>([&](int b) JAXOPS_LAMBDA {
        double low, high;  // only their bits matter: these load straight into half a vector
        std::memcpy(&low, address(4 * b + i), 8), std::memcpy(&high, address(4 * b + i + 1), 8);
        return Vec<float, 4>(Vec<double, 2>{low, high});
      });
    };
    const Vec<float> a = pairs(0), b = pairs(2);
    constexpr auto kFirst = [](int i) { return i % 4 / 2 * kLanes<float> + i / 4 * 4 + i % 2 * 2; };
    using First = decltype(kFirst);
    return {Vec<int32_t>(shuffle<N>(a, b, kFirst)),
            Vec<int32_t>(shuffle<N>(a, b, [](int i) { return First{}(i) + 1; }))};
  }
}

// Lane i of the result is lane index(i) of the 1 to 4 vectors `v` laid end to end.
template <class V, size_t K, class F>
JAXOPS_INLINE V select_lanes(const std::array<V, K>& v, F) {
  constexpr int N = kLanesOf<V>;
  const V low = shuffle<N>(v[0], v[K > 1], [](int i) { return F{}(i) % (2 * N); });
  if constexpr (K <= 2) {
    return low;
  } else if constexpr (K == 3) {
    return shuffle<N>(low, v[2], [](int i) { return F{}(i) < 2 * N ? i : F{}(i)-N; });
  } else {
    const V high = shuffle<N>(v[2], v[3], [](int i) { return F{}(i) % (2 * N); });
    return shuffle<N>(low, high, [](int i) { return F{}(i) < 2 * N ? i : N + i; });
  }
}

// rows[k * pitch + i] = items[i * K + k], for whole vectors of i that cover `count`.
template <int K, class T>
void deinterleave(const T* items, T* rows, int64_t pitch, int count) {
  for (int i = 0; i < count; i += kLanes<T>) {
    std::array<Vec<T>, K> v;
    unroll<K>([&](int k) JAXOPS_LAMBDA { v[k] = load(items + i * K + k * kLanes<T>); });
    unroll<K>([&]<class Row>(Row) JAXOPS_LAMBDA {
      store(rows + Row::value * pitch + i,
            select_lanes(v, [](int lane) { return lane * K + Row::value; }));
    });
  }
}

// items[i * K + k] = v[k][i]
template <class V, size_t K>
JAXOPS_INLINE void store_interleaved(LaneOf<V>* items, const std::array<V, K>& v) {
  unroll<K>([&]<class Part>(Part) JAXOPS_LAMBDA {
    store(items + Part::value * kLanesOf<V>, select_lanes(v, [](int lane) {
            const int item = Part::value * kLanesOf<V> + lane;
            return item % int{K} * kLanesOf<V> + item / int{K};
          }));
  });
}

// The opposite of `deinterleave`.
template <int K, class T>
void interleave(const T* rows, int64_t pitch, T* items, int count) {
  for (int i = 0; i < count; i += kLanes<T>) {
    std::array<Vec<T>, K> v;
    unroll<K>([&](int k) JAXOPS_LAMBDA { v[k] = load(rows + k * pitch + i); });
    store_interleaved(items + i * K, v);
  }
}

}  // namespace jaxops::cpu
