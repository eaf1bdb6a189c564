// CUDA's vector types and built-in functions. Warp operations take the whole warp only.
#pragma once

#include <math.h>

#include <cstdint>
#include <type_traits>

#include "emulator.h"

// clang-format off
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(8) int2 { int x, y; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };
// clang-format on

// Mixed types are refused, since CUDA's overloads convert them in their own way.
template <class T>
T min(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) return fmin(a, b);
  return b < a ? b : a;
}
template <class T>
T max(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) return fmax(a, b);
  return a < b ? b : a;
}

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) >> (shift & 31);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  auto byte = [&](int i) {
    return (uint64_t{high} << 32 | low) >> 8 * (selector >> 4 * i & 7) & 255;
  };
  return byte(0) | byte(1) << 8 | byte(2) << 16 | byte(3) << 24;
}

template <class T>
T __ldg(const T* from) {
  return *from;
}

// Only one thread runs at a time. Floats have no atomics here: their sums would not repeat.
#define EMULATED_ATOMIC(name, result)                 \
  template <class T>                                  \
    requires std::is_integral_v<T>                    \
  T name(T* address, std::type_identity_t<T> value) { \
    const T old = *address;                           \
    *address = result;                                \
    return old;                                       \
  }
EMULATED_ATOMIC(atomicAdd, old + value)
EMULATED_ATOMIC(atomicMax, max(old, value))
EMULATED_ATOMIC(atomicMin, min(old, value))
EMULATED_ATOMIC(atomicOr, old | value)

inline void __threadfence() {}
inline void __syncthreads() { emulator::barrier(false); }
inline int __syncthreads_count(int predicate) { return emulator::barrier(predicate); }
inline int __syncthreads_or(int predicate) { return emulator::barrier(predicate) > 0; }

namespace emulator {
template <class T>
Lanes<T> whole_warp(unsigned mask, const T& value) {
  if (mask != ~0u) fail("a warp operation must name every lane");
  return exchange(value);
}
}  // namespace emulator

inline void __syncwarp(unsigned mask = ~0u) { emulator::whole_warp(mask, 0); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulator::whole_warp(mask, value)[(emulator::lane() & -width) | (source & (width - 1))];
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flipped) {
  return __shfl_sync(mask, value, emulator::lane() ^ flipped);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = 32) {
  const int lane = emulator::lane() % width;
  return __shfl_sync(mask, value, lane >= delta ? lane - delta : lane, width);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = 32) {
  const int lane = emulator::lane() % width;
  return __shfl_sync(mask, value, lane + delta < width ? lane + delta : lane, width);
}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
  const auto lanes = emulator::whole_warp(mask, predicate);
  unsigned votes = 0;
  for (int i = 0; i < 32; ++i) votes |= unsigned{lanes[i] != 0} << i;
  return votes & lanes.present;
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return !__any_sync(mask, !predicate); }
