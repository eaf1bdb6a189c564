// Converts elements to and from the type that a kernel computes in.
#pragma once

#include "cpu/simd/vectors.h"
#include "ffi/runtime/elements.h"

namespace jaxops::cpu {

// Reads N elements as a vector of A.
template <class A, int N = kLanes<A>, class T>
JAXOPS_INLINE Vec<A, N> load_as(const T* from) {
  using V = Vec<A, N>;
  if constexpr (std::is_same_v<T, F16>) {
    const auto bits = load<N>(reinterpret_cast<const uint16_t*>(from));
    return __builtin_convertvector(half_to_float(bits), V);
  } else if constexpr (std::is_same_v<T, BF16>) {
    const auto bits = load_high<N>(reinterpret_cast<const uint16_t*>(from));
    return __builtin_convertvector(Vec<float, N>(bits), V);
  } else if constexpr (sizeof(T) < 4 && sizeof(A) >= 4) {
    return __builtin_convertvector(widen(load<N>(from)), V);
  } else {
    return __builtin_convertvector(load<N>(from), V);
  }
}

// Writes a vector as elements of T. Floats round to nearest even, and into integers they round
// half away from zero and saturate.
template <class T, class V>
JAXOPS_INLINE void store_as(T* to, V v) {
  constexpr int N = kLanesOf<V>;
  using A = LaneOf<V>;
  if constexpr (std::is_same_v<T, F16>) {
    store(reinterpret_cast<uint16_t*>(to),
          float_to_half(__builtin_convertvector(v, Vec<float, N>)));
  } else if constexpr (std::is_same_v<T, BF16>) {
    const auto f = __builtin_convertvector(v, Vec<float, N>);
    const auto rounded = round_high(Vec<uint32_t, N>(f)) >> 16;
    store(reinterpret_cast<uint16_t*>(to), narrow<uint16_t>(f == f ? rounded : 0x7fc0));
  } else if constexpr (std::is_integral_v<T> && std::is_floating_point_v<A>) {
    using Limits = std::numeric_limits<T>;
    v = min(max(v, splat<V>(Limits::min())), splat<V>(Limits::max()));
    // The float just under one half, or 0.49999997 would round up.
    V half = splat<V>(A(0.5) - std::numeric_limits<A>::epsilon() / 4);
    if constexpr (Limits::is_signed) half = V(MaskOf<V>(half) | (MaskOf<V>(v) & MaskOf<V>(-V{})));
    store(to, narrow<T>(__builtin_convertvector(v + half, Vec<int32_t, N>)));
  } else if constexpr (sizeof(T) < 4 && sizeof(A) == 4) {
    store(to, narrow<T>(v));
  } else {
    store(to, __builtin_convertvector(v, Vec<T, N>));
  }
}

template <class A, class T>
JAXOPS_INLINE A read(const T* from) {
  return load_as<A, 1>(from)[0];
}

template <class T, class A>
JAXOPS_INLINE void write(T* to, A value) {
  store_as(to, Vec<A, 1>{value});
}

// Covers [0, count) with calls f(i, lanes), where `lanes` is an integral constant: N, or 1 if
// count < N. The last vector overlaps the one before, so f must be safe to repeat on a lane.
template <int N, class F>
JAXOPS_INLINE void for_vectors(int64_t count, F&& f) {
  if (count >= N) {
    for (int64_t i = 0; i < count - N; i += N) f(i, std::integral_constant<int, N>{});
    f(count - N, std::integral_constant<int, N>{});
  } else {
    for (int64_t i = 0; i < count; ++i) f(i, std::integral_constant<int, 1>{});
  }
}

// Converts a row through A. The rows do not overlap.
template <class A, class From, class To>
void convert(const From* from, To* to, int64_t count) {
  for_vectors<kLanes<A>>(count, [&](int64_t i, auto lanes) JAXOPS_LAMBDA {
    store_as(to + i, load_as<A, lanes>(from + i));
  });
}

}  // namespace jaxops::cpu
