// Vectors of elements, and their conversion to and from the type that a kernel computes in.
#pragma once

#include <cstring>
#include <limits>

#include "cuda/device/ptx.cuh"

namespace jaxops::cuda {

template <int N>
using Constant = std::integral_constant<int, N>;

// The elements in the widest access.
template <class T>
constexpr int kLanes = 16 / sizeof(T);

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, F16> || std::is_same_v<T, BF16>;

// Lives in registers, as long as every index is a constant. N is a power of two.
template <class T, int N>
struct Vec {
  T lane[N];
  JAXOPS_DEVICE T& operator[](int i) { return lane[i]; }
  JAXOPS_DEVICE const T& operator[](int i) const { return lane[i]; }
};

template <class To, class From>
JAXOPS_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

// The type that moves `kBytes` in one access, or in 16-byte accesses if there are more.
template <int kBytes>
using Bits = std::conditional_t<
    kBytes == 1, uint8_t,
    std::conditional_t<kBytes == 2, uint16_t,
                       std::conditional_t<kBytes == 4, uint32_t,
                                          std::conditional_t<kBytes == 8, uint2,
                                                             Vec<uint4, (kBytes + 15) / 16>>>>>;

// The address is aligned to the vector's size, or to 16 bytes. XLA aligns every array so.
template <int N, class T>
JAXOPS_DEVICE Vec<T, N> load(const T* from) {
  const auto bits = *reinterpret_cast<const Bits<N * sizeof(T)>*>(from);
  return bit_cast<Vec<T, N>>(bits);
}

template <class T, int N>
JAXOPS_DEVICE void store(T* to, const Vec<T, N>& v) {
  *reinterpret_cast<Bits<N * sizeof(T)>*>(to) = bit_cast<Bits<N * sizeof(T)>>(v);
}

// `store` for global memory alone. nvcc splits a plain 16-byte store into words when its pointer
// steps by a run-time stride.
template <class T, int N>
JAXOPS_DEVICE void store_global(T* to, const Vec<T, N>& v) {
#ifdef __CUDACC__
  if constexpr (sizeof v == 16) {
    __stwb(reinterpret_cast<uint4*>(to), bit_cast<uint4>(v));
  } else
#endif
  {
    store(to, v);
  }
}

template <int N, class T>
JAXOPS_DEVICE Vec<T, N> splat(T value) {
  Vec<T, N> v;
#pragma unroll
  for (int i = 0; i < N; ++i) v[i] = value;
  return v;
}

// Floats round to nearest even, and into integers they round half away from zero and saturate.
template <class To, class From>
JAXOPS_DEVICE To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, F16>) {
    return convert<To>(half_to_float(static_cast<uint16_t>(value)));
  } else if constexpr (std::is_same_v<From, BF16>) {
    return convert<To>(__uint_as_float(static_cast<uint32_t>(value) << 16));
  } else if constexpr (kIsHalf<To>) {
    return static_cast<To>(static_cast<uint16_t>(round_pair<To>(static_cast<float>(value), 0)));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Range = std::numeric_limits<To>;
    static_assert(sizeof(To) <= 2);
    // The float just under one half, or 0.49999997 would round up.
    From half = From(0.5) - std::numeric_limits<From>::epsilon() / 4;
    if constexpr (Range::is_signed) half = copysign(half, value);
    return static_cast<To>(
        static_cast<int32_t>(fmin(fmax(value, From(Range::min())), From(Range::max())) + half));
  } else {
    return static_cast<To>(value);
  }
}

// The floats of type T that fill some words.
template <class T, int W>
JAXOPS_DEVICE Vec<float, W * 4 / sizeof(T)> widen_words(const Vec<uint32_t, W>& words) {
  constexpr int kEach = 4 / sizeof(T);
  Vec<float, W * kEach> values;
#pragma unroll
  for (int i = 0; i < W * kEach; ++i) {
    const uint32_t word = words[i / kEach];
    if constexpr (std::is_same_v<T, F16>) {
      values[i] = half_to_float(static_cast<uint16_t>(i % 2 ? word >> 16 : word));
    } else {
      values[i] = __uint_as_float(kEach == 1 ? word : i % 2 ? word & 0xffff0000 : word << 16);
    }
  }
  return values;
}

// Narrow types go by whole words, which takes one or two instructions for an element.
template <class To, class From, int N>
JAXOPS_DEVICE Vec<To, N> convert(const Vec<From, N>& v) {
  constexpr bool widening = std::is_same_v<To, float> && sizeof(v) >= 4;
  Vec<To, N> result;
  if constexpr (widening && std::is_same_v<From, BF16>) {
    result = widen_words<From>(bit_cast<Vec<uint32_t, N / 2>>(v));
  } else if constexpr (widening && sizeof(From) == 1) {
    // A byte in the mantissa of 2^23 avoids the slow conversion unit.
    constexpr uint32_t bias = std::is_signed_v<From> ? 0x80 : 0;
    const auto words = bit_cast<Vec<uint32_t, N / 4>>(v);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const uint32_t bits =
          __byte_perm(words[i / 4] ^ bias * 0x01010101, 0x4b000000, 0x7440 + i % 4);
      result[i] = __uint_as_float(bits) - (0x1p23f + bias);
    }
  } else if constexpr (std::is_same_v<From, uint8_t> && sizeof(To) == 4 && N >= 4) {
    const auto words = bit_cast<Vec<uint32_t, N / 4>>(v);
#pragma unroll
    for (int i = 0; i < N; ++i) result[i] = __byte_perm(words[i / 4], 0, 0x4440 + i % 4);
  } else if constexpr (kIsHalf<To> && std::is_same_v<From, float> && N > 1) {
    Vec<uint32_t, N / 2> words;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) words[i] = round_pair<To>(v[2 * i], v[2 * i + 1]);
    result = bit_cast<Vec<To, N>>(words);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) result[i] = convert<To>(v[i]);
  }
  return result;
}

// Reads N elements as a vector of A.
template <class A, int N, class T>
JAXOPS_DEVICE Vec<A, N> load_as(const T* from) {
  return convert<A>(load<N>(from));
}

template <class T, class A, int N>
JAXOPS_DEVICE void store_as(T* to, const Vec<A, N>& v) {
  store(to, convert<T>(v));
}

}  // namespace jaxops::cuda
