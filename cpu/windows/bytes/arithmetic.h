// Ways to sum bytes with integer weights, a few taps at a time. Between two passes lies int16.
//
// An arithmetic reads From, writes To, takes kCount elements at a time, and provides:
//   kTaps                                the taps in a group
//   Group, group(weights)                their weights, as its multiplications want them
//   Sums, add<kFirst>(sums, taps, group) adds the taps at those addresses
//   write(to, sums)
// One that `ByteShuffle` serves splits a weight into bytes. It also has `add` for a vector in which
// each output's taps lie side by side, and `total` for the Parts that this sums.
#pragma once

#include <array>

#include "cpu/simd/vectors.h"
#include "ffi/weighted.h"

namespace jaxops::cpu {

using Words = Vec<int16_t>;
using Ints = Vec<int32_t>;

JAXOPS_INLINE Ints splat_bits(auto four_bytes) {
  return splat<Ints>(std::bit_cast<int32_t>(four_bytes));
}

// `weight` as a remainder nearest zero, and a multiple of 2^bits.
inline std::array<int32_t, 2> split(int32_t weight, int bits) {
  const int32_t high = (weight + (1 << bits >> 1)) >> bits;
  return {weight - high * (1 << bits), high};
}

// Stores elements that `zip` has dealt out to two vectors of words.
template <class To>
JAXOPS_INLINE void store_zipped(To* to, Words low, Words high) {
  if constexpr (sizeof(To) == 1) {
    store(to, pack<To>(low, high));
  } else {
    unroll<2>([&](auto half) JAXOPS_LAMBDA {
      store(to + half * kLanes<To>, shuffle<kLanes<To>>(low, high, [](int i) {
              const int block = (decltype(half)::value * kLanes<To> + i) / 8;
              return block % 2 * kLanes<To> + block / 2 * 8 + i % 8;
            }));
    });
  }
}

// Stores two vectors of words, one after the other.
template <class To>
JAXOPS_INLINE void store_both(To* to, Words a, Words b) {
  if constexpr (sizeof(To) == 1) {
    const auto eights = Vec<int64_t>(pack<To>(a, b));
    store(to, Vec<To>(shuffle<kLanes<int64_t>>(eights, eights, [](int i) {
            return 2 * i % kLanes<int64_t> + 2 * i / kLanes<int64_t>;
          })));
  } else {
    store(to, a);
    store(to + kLanes<To>, b);
  }
}

// Sums of 32 bits, with weights in one or two parts of 16. A result is its sum times `scale`,
// rounded. In fixed point it is exact: one part has `bits` after the point, and two kFixedBits.
template <class F, class T, int kParts = 1, bool kFixed = false>
struct Fine {
  using From = F;
  using To = T;
  using Group = std::array<std::array<int16_t, 2>, kParts>;
  using Sums = Ints[kParts][4];
  static constexpr int kCount = kVectorBytes, kTaps = 2, kPartBits = kFixedBits / 2;

  static Group group(const int32_t* weights) {
    const int32_t a = weights[0], b = weights[1];
    if constexpr (kParts == 1) {
      return {{{int16_t(a), int16_t(b)}}};
    } else {
      const auto x = split(a, kPartBits), y = split(b, kPartBits);
      return {{{int16_t(x[0]), int16_t(y[0])}, {int16_t(x[1]), int16_t(y[1])}}};
    }
  }

  template <bool kFirst>
  static JAXOPS_INLINE void add(Sums& sums, const From* const* at, const Group& pair) {
    const From *a = at[0], *b = at[1];
    Words taps[4];
    if constexpr (sizeof(From) == 1) {
      const Vec<From> both[] = {zip<0>(load(a), load(b)), zip<1>(load(a), load(b))};
      JAXOPS_UNROLL for (int i = 0; i < 2; ++i) {
        const auto sign = std::is_signed_v<From> ? Vec<From>(both[i] < 0) : Vec<From>{};
        taps[2 * i] = Words(zip<0>(both[i], sign)), taps[2 * i + 1] = Words(zip<1>(both[i], sign));
      }
    } else {
      JAXOPS_UNROLL for (int i = 0; i < 2; ++i, a += kLanes<From>, b += kLanes<From>) {
        taps[2 * i] = zip<0>(load(a), load(b)), taps[2 * i + 1] = zip<1>(load(a), load(b));
      }
    }
    JAXOPS_UNROLL for (int part = 0; part < kParts; ++part) {
      JAXOPS_UNROLL for (int i = 0; i < 4; ++i) {
        const Ints products = multiply_add_pairs(taps[i], Words(splat_bits(pair[part])));
        sums[part][i] = kFirst ? products : sums[part][i] + products;
      }
    }
  }

  JAXOPS_INLINE void write(To* to, const Sums& sums) const {
    auto rounded = [&](int i) JAXOPS_LAMBDA {
      if constexpr (kFixed && kParts == 1) {
        return (sums[0][i] + (1 << bits >> 1)) >> bits;
      } else if constexpr (kParts == 1) {
        constexpr float kWhole = 0x1.8p23f;  // the floats near it are the integers
        const auto sum = __builtin_convertvector(sums[0][i], Vec<float>);
        return Ints(sum * scale + kWhole) - std::bit_cast<int32_t>(kWhole);
      } else {
        return sums[1][i] + (sums[0][i] >> kPartBits);
      }
    };
    auto words = [&](int i) JAXOPS_LAMBDA {
      if constexpr (kParts == 1) return pack<int16_t>(rounded(i), rounded(i + 1));
      constexpr int kShift = kFixedBits - kPartBits - 1;  // all but the bit that rounds
      return multiply_round(pack<int16_t>(rounded(i) >> kShift, rounded(i + 1) >> kShift),
                            splat<Words>(1 << 14));
    };
    (std::is_same_v<From, int16_t> ? store_both<To> : store_zipped<To>)(to, words(0), words(2));
  }

  float scale = 1;
  int bits = 0;
};

// Exact sums from uint8 into uint8, four taps at a time. A weight has `bits` after the point, and
// is split into kParts signed bytes.
template <int kParts>
struct Quads {
  using From = uint8_t;
  using To = uint8_t;
  using Group = std::array<std::array<int8_t, 4>, kParts>;
  using Parts = Ints[kParts];
  using Sums = Parts[4];
  static constexpr int kCount = kVectorBytes, kTaps = 4;
  static constexpr int32_t kLargest = 0x7f7f7f >> 8 * (3 - kParts);

  static Group group(const int32_t* weights) {
    Group bytes;
    for (int t = 0; t < kTaps; ++t) {
      // Adding 128 to each digit makes it an ordinary byte.
      const uint32_t digits = (weights[t] + 0x808080u) ^ 0x808080u;
      for (int part = 0; part < kParts; ++part) bytes[part][t] = digits >> 8 * part;
    }
    return bytes;
  }

  template <bool kFirst>
  static JAXOPS_INLINE void add(Sums& sums, const From* const* at, const Group& group) {
    Vec<int8_t> weights[kParts];
    unroll<kParts>([&](int i) JAXOPS_LAMBDA { weights[i] = Vec<int8_t>(splat_bits(group[i])); });
    const auto a = load(at[0]), b = load(at[1]), c = load(at[2]), d = load(at[3]);
    unroll<4>([&](auto i) JAXOPS_LAMBDA {
      const auto taps = zip<i % 2>(Words(zip<i / 2>(a, b)), Words(zip<i / 2>(c, d)));
      add<kFirst>(sums[i], Vec<From>(taps), weights);
    });
  }

  template <bool kFirst>
  static JAXOPS_INLINE void add(Parts& parts, Vec<From> taps,
                                const Vec<int8_t> (&weights)[kParts]) {
    unroll<kParts>([&](int i) JAXOPS_LAMBDA {
      parts[i] = multiply_add_quads(kFirst ? Ints{} : parts[i], taps, weights[i]);
    });
  }

  JAXOPS_INLINE Ints rounded(const Parts& parts) const {
    auto sum = splat<Vec<uint32_t>>(1 << bits >> 1);
    unroll<kParts>([&](int i) JAXOPS_LAMBDA { sum += Vec<uint32_t>(parts[i]) << 8 * i; });
    return Ints(sum) >> bits;
  }

  JAXOPS_INLINE auto total(const Parts& parts) const {
    return narrow<To>(min(max(rounded(parts), Ints{}), splat<Ints>(255)));
  }

  JAXOPS_INLINE void write(To* to, const Sums& sums) const {
    store_zipped(to, pack<int16_t>(rounded(sums[0]), rounded(sums[1])),
                 pack<int16_t>(rounded(sums[2]), rounded(sums[3])));
  }

  int bits;
};

// The arithmetics below keep their sums in 16 bits, with this many after the point.
constexpr int kCoarseBits = 6;

// From uint8. A weight has kCoarseBits + `low_bits` bits after the point, and is split into two
// bytes. The low ones of a window must add up to 128 at most, in either sign.
template <class T>
struct CoarseBytes {
  using From = uint8_t;
  using To = T;
  using Group = std::array<std::array<int8_t, 4>, 2>;
  using Parts = Words[2];
  using Sums = Parts[2];
  static constexpr int kCount = kVectorBytes, kTaps = 2;

  Group group(const int32_t* weights) const {
    const auto x = split(weights[0], low_bits), y = split(weights[1], low_bits);
    const int8_t p = x[0], q = y[0], r = x[1], s = y[1];
    return {{{p, q, p, q}, {r, s, r, s}}};
  }

  template <bool kFirst>
  static JAXOPS_INLINE void add(Sums& sums, const From* const* at, const Group& pair) {
    const Vec<int8_t> weights[] = {Vec<int8_t>(splat_bits(pair[0])),
                                   Vec<int8_t>(splat_bits(pair[1]))};
    const auto x = in_register(load(at[0])), y = in_register(load(at[1]));
    add<kFirst>(sums[0], zip<0>(x, y), weights);
    add<kFirst>(sums[1], zip<1>(x, y), weights);
  }

  template <bool kFirst>
  static JAXOPS_INLINE void add(Parts& parts, Vec<From> taps, const Vec<int8_t> (&weights)[2]) {
    JAXOPS_UNROLL for (int part = 0; part < 2; ++part) {
      const Words products = multiply_add_bytes(taps, weights[part]);
      parts[part] = kFirst ? products : parts[part] + products;
    }
  }

  JAXOPS_INLINE Words total(const Parts& parts) const {
    const Words sum = parts[1] + multiply_round(parts[0], splat<Words>(1 << 15 >> low_bits));
    return sizeof(To) == 1 ? multiply_round(sum, splat<Words>(1 << 15 >> kCoarseBits)) : sum;
  }

  JAXOPS_INLINE void write(To* to, const Sums& sums) const {
    store_zipped(to, total(sums[0]), total(sums[1]));
  }

  int low_bits;
};

// From an intermediate into uint8. Each product is rounded, to one bit less than kCoarseBits.
struct CoarseWords {
  using From = int16_t;
  using To = uint8_t;
  using Group = std::array<std::array<int16_t, 2>, 2>;
  using Sums = Words[2];
  static constexpr int kCount = kVectorBytes, kTaps = 2, kWeightBits = 14;

  static Group group(const int32_t* weights) {
    const int16_t a = weights[0], b = weights[1];
    return {{{a, a}, {b, b}}};
  }

  template <bool kFirst>
  static JAXOPS_INLINE void add(Sums& sums, const From* const* at, const Group& pair) {
    const From *a = at[0], *b = at[1];
    JAXOPS_UNROLL for (int i = 0; i < 2; ++i, a += kLanes<From>, b += kLanes<From>) {
      const Words products = multiply_round(load(a), Words(splat_bits(pair[0]))) +
                             multiply_round(load(b), Words(splat_bits(pair[1])));
      sums[i] = kFirst ? products : sums[i] + products;
    }
  }

  static JAXOPS_INLINE void write(To* to, const Sums& sums) {
    const Words unit = splat<Words>(1 << 15 >> (kCoarseBits + kWeightBits - 15));
    store_both(to, multiply_round(sums[0], unit), multiply_round(sums[1], unit));
  }
};

}  // namespace jaxops::cpu
