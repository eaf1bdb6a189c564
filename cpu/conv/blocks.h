// Moves blocks of a matrix between a buffer's element type and A, the type of sums.
#pragma once

#include "cpu/runtime.h"
#include "cpu/simd/elements.h"
#include "cpu/simd/partial.h"
#include "ffi/conv.h"

namespace jaxops::cpu::conv {

// `rows` runs of `columns` elements of a buffer, `step` apart.
struct Block {
  int64_t offset, step;
  int64_t rows, columns;
};

// The rows of the matrix of A, `step` apart, are the block's columns if it is `transposed`.
template <class A>
void read_block(const Buffer& from, Block block, bool transposed, A* to, int64_t step);
template <class A>
void write_block(const Buffer& to, Block block, bool transposed, const A* from, int64_t step);

// `read_block` for a block of the kernel's matrix, wherever a turned kernel keeps that.
template <class A>
void read_kernel(const Conv& c, Block b, bool transposed, A* to, int64_t step) {
  if (!c.turned) return read_block(c.kernel, b, transposed, to, step);
  const int64_t in = c.shape.in_channels, out = c.shape.out_channels, first = b.offset / out;
  for (int64_t row = first, count; row < first + b.rows; row += count) {
    count = std::min(first + b.rows - row, in - row % in);
    const int64_t tap = c.shape.taps() - 1 - row / in;
    read_block(c.kernel, {(tap * out + b.offset % out) * in + row % in, in, b.columns, count},
               !transposed, to + (row - first) * (transposed ? 1 : step), step);
  }
}

template <class A>
Scratch<A> read_weights(const Conv& c) {
  Scratch<A> weights(c.shape.weights());
  read_block(c.kernel, {0, 0, 1, c.shape.weights()}, false, weights.data(), 0);
  return weights;
}

// An odd number of cache lines, so that rows which are this far apart fall in different sets.
template <class A>
int64_t odd_step(int64_t columns) {
  constexpr int64_t kLine = 64 / sizeof(A);
  return (ceil_div(columns, kLine) | 1) * kLine;
}

// Zeros if there is none. A vector may be read from any channel.
template <class A>
std::vector<A> read_bias(const Conv& c) {
  std::vector<A> bias(c.shape.out_channels + kLanes<A>);
  if (c.bias.data) read_block(c.bias, {0, 0, 1, c.shape.out_channels}, false, bias.data(), 0);
  return bias;
}

template <class A>
JAXOPS_INLINE void copy_run(const A* from, A* to, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes<A> < count; i += kLanes<A>) store(to + i, load(from + i));
  store_first(to + i, load_first(from + i, count - i), count - i);
}

template <class A>
JAXOPS_INLINE void add_run(const A* from, A* to, int64_t count) {
  if (count <= 4) {  // a masked load would wait for any recent store near it
    JAXOPS_UNROLL for (int i = 0; i < 4; ++i) {
      if (i < count) to[i] += from[i];
    }
    return;
  }
  int64_t i = 0;
  for (; i + kLanes<A> < count; i += kLanes<A>) store(to + i, load(to + i) + load(from + i));
  store_first(to + i, load_first(to + i, count - i) + load_first(from + i, count - i), count - i);
}

template <class A>
bool all_finite(const A* values, int64_t count) {
  Vec<A> zeros{};
  for (int64_t i = 0; i < count; i += kLanes<A>) {
    zeros += load_first(values + i, min<int64_t>(count - i, kLanes<A>)) * A{};
  }
  return !any(zeros != 0);
}

}  // namespace jaxops::cpu::conv
