// Pixels of up to four channels, for which the lanes of a vector are different points.
//
// The two linear taps along x are neighbours in memory, so one load takes both, with all their
// channels. Such a pair, or else one tap, is a *run*. The runs of a block are gathered as 32-bit
// words into rows, from which shifts and masks take each element.
#pragma once

#include "cpu/sampling/tiles.h"

namespace jaxops::cpu {

constexpr int kMostNarrow = 4;

// Whether a call's pixels are narrow. Offsets then count bytes, which must fit 32 bits.
inline bool is_narrow(const Interpolation& c) {
  return kSpecialised && c.image.type != DType::kF64 && c.inner > 0 && c.inner <= kMostNarrow &&
         c.cells * c.inner * 4 <= INT32_MAX && !restacks(c);
}

inline int taps_per_run(const Interpolation& c) {
  return c.lookup.taps == 2 && taps_are_neighbours(c.lookup.mode) && c.lookup.axes[0].n > 1 ? 2 : 1;
}

// Whether the runs of `taps` taps in a plane can be read in loads of 8 or 16 bytes, without passing
// the end of the image's array.
bool loads_fit(const Interpolation& c, int64_t plane, const int32_t (*offsets)[kBlock], int taps,
               int count, int bytes);

using Rows = float (*)[kBlock];

// One run of each point of a block.
class alignas(64) Runs {
 public:
  // Gathers `bytes` from each offset in a plane of the image.
  void gather(const Interpolation& c, int64_t plane, const int32_t (&offsets)[kBlock], int count,
              int bytes);

  // A function from a point to element `index` of its run, and of the following points' runs.
  template <class T>
  JAXOPS_INLINE auto elements(int index) const {
    const int32_t* row = words_[index * sizeof(T) / 4];
    using Words = Vec<int32_t>;
    using Bits = Vec<uint32_t>;
    constexpr int kBits = 8 * sizeof(T);
    const Bits below = splat<Bits>(index * kBits % 32), above = 32 - kBits - below;
    return [=](int i) JAXOPS_LAMBDA {
      const Bits word = Bits(load(row + i));
      if constexpr (std::is_same_v<T, float>) {
        return Vec<float>(word);
      } else if constexpr (std::is_same_v<T, BF16>) {
        return Vec<float>(word >> below << 16);
      } else if constexpr (std::is_same_v<T, F16>) {
        return half_to_float(narrow<uint16_t>(Words(word >> below & 0xffff)));
      } else if constexpr (std::is_signed_v<T>) {
        return __builtin_convertvector(Words(word << above) >> (32 - kBits), Vec<float>);
      } else {
        return __builtin_convertvector(Words(word >> below & ((1 << kBits) - 1)), Vec<float>);
      }
    };
  }

 private:
  int32_t words_[2 * kMostNarrow][kBlock];
};

// Moves a block's values in one plane to or from a row for each channel. Padding reads as 0.
void read_rows(const Interpolation& c, const Span& span, int64_t plane, Rows rows);
void write_rows(const Interpolation& c, const Span& span, int64_t plane, Rows rows);

}  // namespace jaxops::cpu
