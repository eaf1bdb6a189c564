// Vectors for every instruction set, on the compiler's vector extensions. The few operations that
// those cannot express well are the only intrinsics in the CPU kernels, and all live here.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "ffi/runtime/types.h"

#if defined(__AVX__)
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define JAXOPS_INLINE inline __attribute__((always_inline))
#define JAXOPS_LAMBDA __attribute__((always_inline))
// Unrolls the loop that follows.
#define JAXOPS_UNROLL _Pragma("GCC unroll 16")

namespace jaxops::cpu {

// A test build defines JAXOPS_VECTOR_BYTES=64 to run AVX-512's vector length on any processor.
#if defined(JAXOPS_VECTOR_BYTES)
constexpr int kVectorBytes = JAXOPS_VECTOR_BYTES;
#elif defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kVectorRegisters = 32;
#else
constexpr int kVectorRegisters = 16;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

// Shuffles are cheapest within blocks of 16 bytes.
template <class T>
constexpr int kBlockLanes = 16 / sizeof(T);

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N = kLanes<T>>
using Vec = typename VectorOf<T, N>::type;

template <class V>
using LaneOf = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
template <class V>
constexpr int kLanesOf = sizeof(V) / sizeof(LaneOf<V>);

// What comparing two V gives: signed integers of the same width, all ones where true.
template <class V>
using MaskOf = decltype(std::declval<V>() < std::declval<V>());

// Calls f(std::integral_constant<int, i>) for each i in [0, N).
template <int N, class F>
JAXOPS_INLINE void unroll(F&& f) {
  [&]<int... I>(std::integer_sequence<int, I...>) JAXOPS_LAMBDA {
    (f(std::integral_constant<int, I>{}), ...);
  }(std::make_integer_sequence<int, N>{});
}

template <class V>
JAXOPS_INLINE V splat(LaneOf<V> value) {
  return value - V{};  // unlike an addition, this keeps the sign of zero and so folds away
}

template <int N, class T>
JAXOPS_INLINE Vec<T, N> load(const T* from) {
  Vec<T, N> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class T>
JAXOPS_INLINE Vec<T> load(const T* from) {
  return load<kLanes<T>>(from);
}

template <class V>
JAXOPS_INLINE void store(LaneOf<V>* to, V v) {
  std::memcpy(to, &v, sizeof v);
}

// The address may lie outside the array, so it is computed as an integer.
JAXOPS_INLINE void prefetch(const void* base, int64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes));
}

template <class V>
JAXOPS_INLINE V max(V a, V b) {
  return a > b ? a : b;
}

template <class V>
JAXOPS_INLINE V min(V a, V b) {
  return a < b ? a : b;
}

// The lanes in which a or b is NaN.
template <class V>
JAXOPS_INLINE MaskOf<V> unordered(V a, V b) {
#ifdef __AVX2__
  if constexpr (std::is_same_v<V, Vec<float, 8>>)
    return MaskOf<V>(_mm256_cmp_ps(a, b, _CMP_UNORD_Q));
#endif
  return (a != a) | (b != b);
}

// Lane i of the result is lane index(i) of a and b laid end to end. `index` has no state.
template <int N, class V, class F>
JAXOPS_INLINE auto shuffle(V a, V b, F) {
  return [&]<int... I>(std::integer_sequence<int, I...>) JAXOPS_LAMBDA {
    return __builtin_shufflevector(a, b, F{}(I)...);
  }(std::make_integer_sequence<int, N>{});
}

// Interleaves the low or the high half of each block of a and b.
template <int kHalf, class V>
JAXOPS_INLINE V zip(V a, V b) {
  return shuffle<kLanesOf<V>>(a, b, [](int i) {
    constexpr int K = kBlockLanes<LaneOf<V>>;
    return i % 2 * kLanesOf<V> + i / K * K + kHalf * K / 2 + i % K / 2;
  });
}

// Saturates signed lanes to T, of half their width. Each block takes its half from a, then from b.
template <class T, class V>
JAXOPS_INLINE Vec<T, 2 * kLanesOf<V>> pack(V a, V b) {
  using Packed = Vec<T, 2 * kLanesOf<V>>;
  [[maybe_unused]] constexpr bool kWords = std::is_same_v<T, int16_t>,
                                  kSigned = std::is_signed_v<T>;
  static_assert(kWords || sizeof(T) == 1);
#ifdef __AVX512BW__
  if constexpr (sizeof a == 64) {
    const auto x = __m512i(a), y = __m512i(b);
    return Packed(kWords    ? _mm512_packs_epi32(x, y)
                  : kSigned ? _mm512_packs_epi16(x, y)
                            : _mm512_packus_epi16(x, y));
  }
#endif
#ifdef __AVX2__
  if constexpr (sizeof a == 32) {
    const auto x = __m256i(a), y = __m256i(b);
    return Packed(kWords    ? _mm256_packs_epi32(x, y)
                  : kSigned ? _mm256_packs_epi16(x, y)
                            : _mm256_packus_epi16(x, y));
  }
#endif
#ifdef __aarch64__
  if constexpr (sizeof a == 16 && kWords) {
    return Packed(vqmovn_high_s32(vqmovn_s32(int32x4_t(a)), int32x4_t(b)));
  } else if constexpr (sizeof a == 16) {
    const auto x = int16x8_t(a), y = int16x8_t(b);
    return kSigned ? Packed(vqmovn_high_s16(vqmovn_s16(x), y))
                   : Packed(vqmovun_high_s16(vqmovun_s16(x), y));
  }
#endif
  using Limits = std::numeric_limits<T>;
  const V low = splat<V>(Limits::min()), high = splat<V>(Limits::max());
  return shuffle<2 * kLanesOf<V>>(
      Packed(min(max(a, low), high)), Packed(min(max(b, low), high)), [](int i) {
        constexpr int K = kBlockLanes<T>;
        return i % K / (K / 2) * 2 * kLanesOf<V> + i / K * K + i % (K / 2) * 2;
      });
}

// 0, 1, 2, ...
template <class V>
JAXOPS_INLINE V iota() {
  return [&]<int... I>(std::integer_sequence<int, I...>) JAXOPS_LAMBDA {
    return V{LaneOf<V>(I)...};
  }(std::make_integer_sequence<int, kLanesOf<V>>{});
}

// Keeps the compiler from folding the load of v into each instruction that uses it.
template <class V>
JAXOPS_INLINE V in_register(V v) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (sizeof v == 32) {
    if (!__builtin_constant_p(v[0])) asm("" : "+x"(v));
  }
#endif
  return v;
}

// Byte i of the result is v[index[i]], which must exist. Clang has no extension for this.
template <class V>
JAXOPS_INLINE V look_up(V v, V index) {
#ifdef __aarch64__
  if constexpr (sizeof v == 16) return V(vqtbl1q_u8(uint8x16_t(v), uint8x16_t(index)));
#endif
#ifdef __AVX512VBMI__
  if constexpr (sizeof v == 64) return V(_mm512_permutexvar_epi8(__m512i(index), __m512i(v)));
#endif
#ifdef __AVX2__
  if constexpr (sizeof v == 16) return V(_mm_shuffle_epi8(__m128i(v), __m128i(index)));
  if constexpr (sizeof v == 32) {
    const auto low = _mm256_permute4x64_epi64(__m256i(v), 0b01000100),
               high = _mm256_permute4x64_epi64(__m256i(v), 0b11101110);
    return index > 15 ? V(_mm256_shuffle_epi8(high, __m256i(index)))
                      : V(_mm256_shuffle_epi8(low, __m256i(index)));
  }
#endif
  V result = {};
  for (int i = 0; i < kLanesOf<V>; ++i) result[i] = v[index[i]];
  return result;
}

// Lane i of the result is v[index[i] % lanes]. `index` has integer lanes of the same width.
template <class V, class I>
JAXOPS_INLINE V permute(V v, I index) {
#if defined(__clang__) || defined(__aarch64__)  // where GCC would move the indices lane by lane
  constexpr int kSize = sizeof(LaneOf<V>);
#ifdef __AVX2__
  if constexpr (sizeof v == 32 && kSize == 4)
    return V(_mm256_permutevar8x32_epi32(__m256i(v), __m256i(index)));
#endif
  using Bytes = Vec<uint8_t, sizeof v>;
  const auto firsts = Bytes((index & (kLanesOf<V> - 1)) * kSize);
  const auto spread = shuffle<sizeof v>(firsts, firsts, [](int i) { return i / kSize * kSize; });
  return V(look_up(Bytes(v), spread + iota<Bytes>() % kSize));
#else
  return __builtin_shuffle(in_register(v), index);  // Zen is slow to shuffle from memory
#endif
}

template <class V>
JAXOPS_INLINE Vec<LaneOf<V>, 2 * kLanesOf<V>> concatenate(V low, V high) {
#ifdef __AVX2__
  if constexpr (sizeof low == 16) {
    return Vec<LaneOf<V>, 2 * kLanesOf<V>>(_mm256_set_m128i(__m128i(high), __m128i(low)));
  }
#endif
#ifdef __AVX512F__
  if constexpr (sizeof low == 32) {
    const __m512i both = _mm512_inserti64x4(_mm512_castsi256_si512(__m256i(low)), __m256i(high), 1);
    return Vec<LaneOf<V>, 2 * kLanesOf<V>>(both);
  }
#endif
  return shuffle<2 * kLanesOf<V>>(low, high, [](int i) { return i; });
}

// Joins the blocks block(0), block(1), ... into one vector.
template <int kCount, int kFirst = 0, class F>
JAXOPS_INLINE auto gather_blocks(F block) {
  if constexpr (kCount == 1) {
    return block(kFirst);
  } else {
    return concatenate(gather_blocks<kCount / 2, kFirst>(block),
                       gather_blocks<kCount / 2, kFirst + kCount / 2>(block));
  }
}

// Byte i of the result is byte index[i] of its own block of v.
template <class V>
JAXOPS_INLINE V shuffle_blocks(V v, V index) {
#ifdef __AVX512BW__
  if constexpr (sizeof v == 64) return V(_mm512_shuffle_epi8(__m512i(v), __m512i(index)));
#endif
#ifdef __AVX2__
  if constexpr (sizeof v == 32) return V(_mm256_shuffle_epi8(__m256i(v), __m256i(index)));
#endif
#ifdef __aarch64__
  if constexpr (sizeof v == 16) return look_up(v, index);
#endif
  return permute(v, index | (iota<V>() & 0xf0));
}

// Whether kernels are specialised. Few x86 processors lack AVX2, and it shortens every install.
#if defined(__x86_64__) && !defined(__AVX2__) && !defined(JAXOPS_VECTOR_BYTES)
constexpr bool kSpecialised = false;
#else
constexpr bool kSpecialised = true;
#endif

// Whether `permute` is an instruction or a few, and not a loop over the lanes.
#if defined(__SSSE3__) || defined(__aarch64__)
constexpr bool kFastPermute = true;
#else
constexpr bool kFastPermute = false;
#endif

// Whether any lane of a mask is set.
template <class M>
JAXOPS_INLINE bool any(M mask) {
  uint64_t words[ceil_div<int>(sizeof mask, 8)] = {}, all = 0;
  std::memcpy(words, &mask, sizeof mask);
  for (uint64_t word : words) all |= word;
  return all != 0;
}

// Extends 8-bit or 16-bit lanes to 32 bits. GCC splits this conversion into halves.
template <class V>
JAXOPS_INLINE Vec<int32_t, kLanesOf<V>> widen(V v) {
  using Wide = Vec<int32_t, kLanesOf<V>>;
#ifdef __SSE2__
  constexpr bool kSigned = std::is_signed_v<LaneOf<V>>, kBytes = sizeof(LaneOf<V>) == 1;
  [[maybe_unused]] auto low = [&]() JAXOPS_LAMBDA {
    if constexpr (sizeof v == 4) return _mm_cvtsi32_si128(std::bit_cast<int32_t>(v));
    if constexpr (sizeof v == 8) return _mm_cvtsi64_si128(std::bit_cast<int64_t>(v));
    if constexpr (sizeof v == 16) return __m128i(v);
  };
#ifdef __AVX512F__
  if constexpr (sizeof(Wide) == 64 && kBytes) {
    return Wide(kSigned ? _mm512_cvtepi8_epi32(low()) : _mm512_cvtepu8_epi32(low()));
  } else if constexpr (sizeof(Wide) == 64) {
    return Wide(kSigned ? _mm512_cvtepi16_epi32(__m256i(v)) : _mm512_cvtepu16_epi32(__m256i(v)));
  }
#endif
#ifdef __AVX2__
  if constexpr (sizeof(Wide) == 32 && kBytes) {
    return Wide(kSigned ? _mm256_cvtepi8_epi32(low()) : _mm256_cvtepu8_epi32(low()));
  } else if constexpr (sizeof(Wide) == 32) {
    return Wide(kSigned ? _mm256_cvtepi16_epi32(low()) : _mm256_cvtepu16_epi32(low()));
  }
#endif
  if constexpr (sizeof(Wide) == 16) {
    __m128i spread = low();
    if constexpr (kBytes) spread = _mm_unpacklo_epi8(spread, spread);
    spread = _mm_unpacklo_epi16(spread, spread);
    constexpr int kShift = kBytes ? 24 : 16;
    return Wide(kSigned ? _mm_srai_epi32(spread, kShift) : _mm_srli_epi32(spread, kShift));
  }
#elif defined(__aarch64__)
  if constexpr (sizeof(Wide) == 16 && sizeof v == 8) {
    return std::is_signed_v<LaneOf<V>> ? Wide(vmovl_s16(int16x4_t(v)))
                                       : Wide(vmovl_u16(uint16x4_t(v)));
  } else if constexpr (sizeof(Wide) == 16) {
    const uint32x2_t twice = vdup_n_u32(std::bit_cast<uint32_t>(v));
    const int16x8_t words = std::is_signed_v<LaneOf<V>> ? vmovl_s8(int8x8_t(twice))
                                                        : int16x8_t(vmovl_u8(uint8x8_t(twice)));
    return Wide(vmovl_s16(vget_low_s16(words)));
  }
#endif
  return __builtin_convertvector(v, Wide);
}

// Reads N 16-bit elements into the high halves of 32-bit lanes.
template <int N>
JAXOPS_INLINE Vec<int32_t, N> load_high(const uint16_t* from) {
#ifdef __AVX2__
  if constexpr (N == 8) {
    const auto twice = Vec<uint16_t, 16>(_mm256_broadcastsi128_si256(__m128i(load<8>(from))));
    using Indices = Vec<int32_t, 8>;
    const Indices high = iota<Indices>() * 0x02020000 + 0x01008080;
    return Indices(_mm256_shuffle_epi8(__m256i(twice), __m256i(high)));
  }
#endif
  return widen(load<N>(from)) << 16;
}

// Rounds the bits of floats to nearest even, so that their high halves are bfloat16.
template <class V>
JAXOPS_INLINE V round_high(V bits) {
  return bits + 0x7fff + (bits >> 16 & 1);
}

// Rounds two vectors of floats to bfloat16. Their NaNs must have no bit set in the low half.
template <class V>
JAXOPS_INLINE Vec<uint16_t, 2 * kLanesOf<V>> round_two(V a, V b) {
  constexpr int N = kLanesOf<V>;
  using Halves = Vec<uint16_t, 2 * N>;
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (sizeof a == 32) {
    auto sorted = [](V v) JAXOPS_LAMBDA {  // each block has its low halves, then its high ones
      return Vec<int64_t, 4>(shuffle<16>(Halves(v), Halves(v),
                                         [](int i) { return i / 8 * 8 + i % 4 * 2 + i % 8 / 4; }));
    };
    const auto low = Halves(zip<0>(sorted(a), sorted(b))),
               high = Halves(zip<1>(sorted(a), sorted(b)));
    const auto carry = Halves(_mm256_avg_epu16(__m256i(low), __m256i((high & 1) | 0x7ffe))) >> 15;
    return Halves(_mm256_permute4x64_epi64(__m256i(high + carry), 0b11011000));
  }
#endif
  using Bits = Vec<uint32_t, N>;
  return shuffle<2 * N>(Halves(round_high(Bits(a))), Halves(round_high(Bits(b))),
                        [](int i) { return 2 * i + 1; });
}

// Cuts 32-bit lanes down to T, whose range they are within.
template <class T, class V>
JAXOPS_INLINE Vec<T, kLanesOf<V>> narrow(V v) {
  using Narrow = Vec<T, kLanesOf<V>>;
#ifdef __AVX512F__
  // GCC makes scalar code of the conversion in some loops.
  if constexpr (sizeof v == 64 && sizeof(T) == 1) return Narrow(_mm512_cvtepi32_epi8(__m512i(v)));
  if constexpr (sizeof v == 64 && sizeof(T) == 2) return Narrow(_mm512_cvtepi32_epi16(__m512i(v)));
#endif
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (sizeof v == 32) {
    const __m128i low = _mm256_castsi256_si128(__m256i(v));
    const __m128i high = _mm256_extracti128_si256(__m256i(v), 1);
    const __m128i words =
        std::is_signed_v<T> ? _mm_packs_epi32(low, high) : _mm_packus_epi32(low, high);
    if constexpr (sizeof(T) == 2) {
      return Narrow(words);
    } else {
      return std::bit_cast<Narrow>(_mm_cvtsi128_si64(
          std::is_signed_v<T> ? _mm_packs_epi16(words, words) : _mm_packus_epi16(words, words)));
    }
  }
#endif
#ifdef __aarch64__
  if constexpr (sizeof v == 16 && sizeof(T) == 2) return Narrow(vmovn_u32(uint32x4_t(v)));
  if constexpr (sizeof v == 16 && sizeof(T) == 1) {
    const uint8x8_t lows = vqtbl1_u8(uint8x16_t(v), vcreate_u8(0x0c080400));
    return std::bit_cast<Narrow>(vget_lane_u32(uint32x2_t(lows), 0));
  }
#endif
  return __builtin_convertvector(v, Narrow);
}

// Lane i of the result is a[2i] * b[2i] + a[2i + 1] * b[2i + 1], for 16-bit lanes.
template <class V>
JAXOPS_INLINE Vec<int32_t, kLanesOf<V> / 2> multiply_add_pairs(V a, V b) {
  using Wide = Vec<int32_t, kLanesOf<V> / 2>;
#ifdef __AVX512BW__
  if constexpr (sizeof a == 64) return Wide(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#endif
#ifdef __AVX2__
  if constexpr (sizeof a == 32) return Wide(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#endif
#ifdef __SSE2__
  if constexpr (sizeof a == 16) return Wide(_mm_madd_epi16(__m128i(a), __m128i(b)));
#endif
#ifdef __aarch64__
  if constexpr (sizeof a == 16) {
    const auto x = int16x8_t(a), y = int16x8_t(b);
    return Wide(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
  }
#endif
  return (Wide(a) << 16 >> 16) * (Wide(b) << 16 >> 16) + (Wide(a) >> 16) * (Wide(b) >> 16);
}

// The same for uint8 times int8, into 16 bits, which the sums must fit.
template <class V, class W>
JAXOPS_INLINE Vec<int16_t, kLanesOf<V> / 2> multiply_add_bytes(V a, W b) {
  using Wide = Vec<int16_t, kLanesOf<V> / 2>;
#ifdef __AVX512BW__
  if constexpr (sizeof a == 64) return Wide(_mm512_maddubs_epi16(__m512i(a), __m512i(b)));
#endif
#ifdef __AVX2__
  if constexpr (sizeof a == 32) return Wide(_mm256_maddubs_epi16(__m256i(a), __m256i(b)));
#endif
  // NEON multiplies no bytes of mixed signs, and does this in four instructions besides those for
  // b.
  using Bits = Vec<uint16_t, kLanesOf<Wide>>;
  return (Wide(a) & 255) * (Wide(Bits(b) << 8) >> 8) + Wide(Bits(a) >> 8) * (Wide(b) >> 8);
}

// Whether `multiply_add_quads` is one instruction. A test build runs it on any processor.
constexpr bool kFastQuads = kVectorBytes == 64;

// Adds four neighbouring products, of uint8 times int8, to each lane of `sums`.
template <class S, class V, class W>
JAXOPS_INLINE S multiply_add_quads(S sums, V a, W b) {
#ifdef __AVX512VNNI__
  if constexpr (sizeof a == 64)
    return S(_mm512_dpbusd_epi32(__m512i(sums), __m512i(a), __m512i(b)));
#endif
  using Bits = Vec<uint32_t, kLanesOf<S>>;
  for (int shift = 0; shift < 32; shift += 8)
    sums += S(Bits(a) >> shift & 255) * (S(Bits(b) << (24 - shift)) >> 24);
  return sums;
}

// a * b / 2^15 in 16-bit lanes, with halves rounded up.
template <class V>
JAXOPS_INLINE V multiply_round(V a, V b) {
#ifdef __AVX512BW__
  if constexpr (sizeof a == 64) return V(_mm512_mulhrs_epi16(__m512i(a), __m512i(b)));
#endif
#ifdef __AVX2__
  if constexpr (sizeof a == 32) return V(_mm256_mulhrs_epi16(__m256i(a), __m256i(b)));
#endif
#ifdef __aarch64__
  if constexpr (sizeof a == 16) return V(vqrdmulhq_s16(int16x8_t(a), int16x8_t(b)));
#endif
  using Wide = Vec<int32_t, kLanesOf<V>>;
  const Wide product = __builtin_convertvector(a, Wide) * __builtin_convertvector(b, Wide);
  return __builtin_convertvector((product + (1 << 14)) >> 15, V);
}

template <class V>
JAXOPS_INLINE Vec<float, kLanesOf<V>> half_to_float(V bits) {
  using Float = Vec<float, kLanesOf<V>>;
#ifdef __AVX512F__
  if constexpr (sizeof bits == 32) return Float(_mm512_cvtph_ps(__m256i(bits)));
#endif
#ifdef __F16C__
  if constexpr (sizeof bits == 16) return Float(_mm256_cvtph_ps(__m128i(bits)));
#endif
#ifdef __aarch64__
  if constexpr (sizeof bits == 8) return Float(vcvt_f32_f16(float16x4_t(bits)));
#endif
  const auto wide = widen(bits), magnitude = wide & 0x7fff;
  using Int = std::remove_const_t<decltype(wide)>;
  const Int normal = (magnitude << 13) + (112 << 23);
  const Int denormal = Int(__builtin_convertvector(magnitude, Float) * 0x1p-24f);
  const Int finite = magnitude < 0x400 ? denormal : normal;
  return Float((magnitude >= 0x7c00 ? normal | 0x7f800000 : finite) | (wide & 0x8000) << 16);
}

template <class V>
JAXOPS_INLINE Vec<uint16_t, kLanesOf<V>> float_to_half(V v) {
  using Bits [[maybe_unused]] = Vec<uint16_t, kLanesOf<V>>;
#ifdef __AVX512F__
  if constexpr (sizeof v == 64) return Bits(_mm512_cvtps_ph(__m512(v), _MM_FROUND_TO_NEAREST_INT));
#endif
#ifdef __F16C__
  if constexpr (sizeof v == 32) return Bits(_mm256_cvtps_ph(__m256(v), _MM_FROUND_TO_NEAREST_INT));
#endif
#ifdef __aarch64__
  if constexpr (sizeof v == 16) return Bits(vcvt_f16_f32(float32x4_t(v)));
#endif
  using Int = MaskOf<V>;
  const Int magnitude = Int(v) & 0x7fffffff, bounded = min(magnitude, splat<Int>(0x47800000));
  const Int normal = (bounded - (112 << 23) + 0xfff + (bounded >> 13 & 1)) >> 13;
  const Int denormal = Int(V(bounded) + 0.5f) - 0x3f000000;  // the addition does the rounding
  const Int number = bounded < 0x38800000 ? denormal : normal;
  return narrow<uint16_t>((magnitude > 0x7f800000 ? 0x7e00 : number) | (Int(v) >> 16 & 0x8000));
}

}  // namespace jaxops::cpu
