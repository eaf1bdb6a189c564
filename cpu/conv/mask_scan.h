// Reads a mask of bytes eight at a time.
#pragma once

#include "cpu/simd/vectors.h"

namespace jaxops::cpu::conv {

// Calls f(i, word) for eight pixels of [begin, end) at a time. The low bit of each byte of the word
// is set if that pixel, counted from i, has the value `Active`.
template <bool Active, class F>
JAXOPS_INLINE void for_words(const uint8_t* mask, int64_t begin, int64_t end, F&& f) {
  constexpr uint64_t kLowBits = 0x0101010101010101, kInverted = Active ? 0 : kLowBits;
  int64_t i = begin;
  for (; i + 8 <= end; i += 8) {
    f(i, (std::bit_cast<uint64_t>(load<8>(mask + i)) ^ kInverted) & kLowBits);
  }
  uint64_t rest = 0;
  for (int64_t last = end; last > i;) rest = rest << 8 | uint8_t(mask[--last] ^ kInverted);
  f(i, rest & kLowBits);
}

// Calls f(i) for each pixel of [begin, end) that has the value `Active`.
template <bool Active, class F>
JAXOPS_INLINE void for_pixels(const uint8_t* mask, int64_t begin, int64_t end, F&& f) {
  for_words<Active>(mask, begin, end, [&](int64_t first, uint64_t word) JAXOPS_LAMBDA {
    for (; word; word &= word - 1) f(first + std::countr_zero(word) / 8);
  });
}

}  // namespace jaxops::cpu::conv
