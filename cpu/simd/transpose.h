// Transposes a matrix, in squares that each fill a 16-byte block of some vectors.
#pragma once

#include "cpu/simd/elements.h"

namespace jaxops::cpu {

// to[c * to_pitch + r] = from[r * from_pitch + c], through A, for N rows at a time.
template <class A, int N = kLanes<A>, class From, class To>
void transpose(const From* from, int64_t from_pitch, To* to, int64_t to_pitch, int64_t rows,
               int64_t columns) {
  constexpr int K = kBlockLanes<A>;
  if (rows < N || columns < K) {
    if constexpr (N > K) {
      return transpose<A, K>(from, from_pitch, to, to_pitch, rows, columns);
    } else {
      const auto move = [&](int64_t r, int64_t c) JAXOPS_LAMBDA {
        write(to + c * to_pitch + r, read<A>(from + r * from_pitch + c));
      };
      for (int64_t i = 0; i < min(rows, columns); ++i) {
        for (int64_t c = 0; rows <= columns && c < columns; ++c) move(i, c);
        for (int64_t r = 0; rows > columns && r < rows; ++r) move(r, i);
      }
      return;
    }
  }
  const auto squares = [&](int64_t r, int64_t c) JAXOPS_LAMBDA {
    Vec<A, N> v[K];
    const From* row = from + r * from_pitch + c;
    JAXOPS_UNROLL for (int i = 0; i < K; ++i, row += from_pitch) {
      v[i] = gather_blocks<N / K>(
          [&](int b) JAXOPS_LAMBDA { return load_as<A, K>(row + b * K * from_pitch); });
    }
    JAXOPS_UNROLL for (int round = 1; round < K; round *= 2) {
      Vec<A, N> zipped[K];
      JAXOPS_UNROLL for (int i = 0; i < K / 2; ++i) {
        zipped[2 * i] = zip<0>(v[i], v[i + K / 2]);
        zipped[2 * i + 1] = zip<1>(v[i], v[i + K / 2]);
      }
      JAXOPS_UNROLL for (int i = 0; i < K; ++i) v[i] = zipped[i];
    }
    To* column = to + c * to_pitch + r;
    JAXOPS_UNROLL for (int i = 0; i < K; ++i, column += to_pitch) store_as(column, v[i]);
  };
  // Rows may be a multiple of the cache's size apart, so each gets a whole line at a time.
  constexpr int64_t kTile = 64 / sizeof(A);
  for (int64_t top = 0; top < rows; top += kTile) {
    for (int64_t left = 0; left < columns; left += kTile) {
      for (int64_t r = top; r < min(top + kTile, rows); r += N) {
        for (int64_t c = left; c < min(left + kTile, columns); c += K) {
          squares(min(r, rows - N), min(c, columns - K));
        }
      }
    }
  }
}

}  // namespace jaxops::cpu
