// Moves the tiles of a matrix product between global and shared memory.
//
// The passes of a masked convolution differ only in where each element of a tile comes from or
// goes, so they give its address as a function.
#pragma once

#include "cuda/conv/operands.cuh"
#include "cuda/device/ptx_mma.cuh"

namespace jaxops::cuda {

template <class T>
constexpr int kStageDepth = 64 / sizeof(T);

// Calls f(row, column) for this thread's share of the 16-byte vectors of a matrix of T.
template <class T, int kRows, int kColumns, class F>
JAXOPS_DEVICE void for_vectors(F&& f) {
  constexpr int kPerRow = kColumns / kLanes<T>, kRowsAtOnce = kConvThreads / kPerRow;
  static_assert(kRows % kRowsAtOnce == 0);
  const int thread = threadIdx.x;
#pragma unroll
  for (int row = 0; row < kRows; row += kRowsAtOnce) {
    f(row + thread / kPerRow, thread % kPerRow * kLanes<T>);
  }
}

// The same for its elements, where the access is not by vectors.
template <int kRows, int kColumns, class F>
JAXOPS_DEVICE void for_cells(Access access, F&& f) {
  const bool down = access == Access::kAlongColumns;
#pragma unroll 1
  for (int i = threadIdx.x; i < kRows * kColumns; i += kConvThreads) {
    f(down ? i % kRows : i / kColumns, down ? i / kRows : i % kColumns);
  }
}

// Rounds a matrix of sums in shared memory. Stores it at address(row, column), unless that is null.
template <class Out, int kRows, int kColumns, class A, class F>
JAXOPS_DEVICE void write_cells(const A* cells, int step, Access access, F&& address) {
  const auto write = [&](int row, int column, auto width) {
    if (Out* to = address(row, column)) {
      store_as(to, load<decltype(width)::value>(cells + row * step + column));
    }
  };
  if (access == Access::kVectors) {
    for_vectors<Out, kRows, kColumns>(
        [&](int row, int column) { write(row, column, Constant<kLanes<Out>>{}); });
  } else {
    for_cells<kRows, kColumns>(access,
                               [&](int row, int column) { write(row, column, Constant<1>{}); });
  }
}

// One stage of a factor: `kLines` rows of the left one or columns of the right one. It lies as it
// does in global memory, with either the depth or the lines contiguous. The padding spreads the
// rows of a tensor-core operand over all banks.
template <class T, int kLines, bool kAlongDepth>
struct Factor {
  static constexpr int kRows = kAlongDepth ? kLines : kStageDepth<T>;
  static constexpr int kColumns = kAlongDepth ? kStageDepth<T> : kLines;
  static constexpr int kStep = kColumns + (kAlongDepth ? kLanes<T> : 8);

  alignas(16) T cells[kRows][kStep];

  JAXOPS_DEVICE const T& at(int line, int k) const {
    return kAlongDepth ? cells[line][k] : cells[k][line];
  }

  // Starts to copy each cell from address(row, column), which is null for a zero.
  template <class F>
  JAXOPS_DEVICE void fetch(Access access, F&& address) {
    const auto copy = [&](int row, int column, auto bytes) {
      const T* from = address(row, column);
      copy_async<decltype(bytes)::value>(&cells[row][column], from, from != nullptr);
    };
    if (access == Access::kVectors) {
      for_vectors<T, kRows, kColumns>(
          [&](int row, int column) { copy(row, column, Constant<16>{}); });
    } else if constexpr (!kIsHalf<T>) {
      for_cells<kRows, kColumns>(
          access, [&](int row, int column) { copy(row, column, Constant<sizeof(T)>{}); });
    } else {
      // No asynchronous copy is this narrow, so a thread keeps several loads in flight itself.
      constexpr int kRun = 4;
      for_cells<kRows, kColumns / kRun>(access, [&](int row, int run) {
        Vec<T, kRun> values;
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          const T* from = address(row, run * kRun + i);
          values[i] = from ? *from : T{};
        }
        store(&cells[row][run * kRun], values);
      });
    }
  }

  // What `multiply_add` takes for 16 lines: one left operand, or two right ones. The two orders of
  // the four matrices leave each operand in neighbouring registers, as the instruction needs.
  template <bool kRight>
  JAXOPS_DEVICE Vec<uint32_t, 4> operands(int line, int k) const {
    const auto cell = [&](unsigned matrix, int down, int deep) -> const T& {
      const int half = kRight ? matrix / 2 : matrix % 2, other = kRight ? matrix % 2 : matrix / 2;
      return at(line + half * 8 + down, k + other * kLanes<T> + deep);
    };
    const unsigned lane = threadIdx.x % kWarp;
    Vec<uint32_t, 4> words;
    if constexpr (kAlongDepth) {
      words = load_matrices<false>(&cell(lane / 8, lane % 8, 0));
    } else if constexpr (kIsHalf<T>) {
      words = load_matrices<true>(&cell(lane / 8, 0, lane % 8));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) words[i] = __float_as_uint(cell(i, lane / 4, lane % 4));
    }
    if constexpr (!kIsHalf<T>) {
#pragma unroll
      for (int i = 0; i < 4; ++i) words[i] = round_to_tf32(words[i]);
    }
    return words;
  }
};

}  // namespace jaxops::cuda
