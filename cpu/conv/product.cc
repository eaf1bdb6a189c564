#include "cpu/conv/product.h"

#include <array>

#include "cpu/simd/partial.h"
#include "cpu/simd/sums.h"

namespace jaxops::cpu::conv {
namespace {

// The sums that stay in registers leave room for a row of the panel and one value of the left.
constexpr int kMostVectors = kVectorRegisters / 8, kMostRows = 8;
constexpr int most_rows(int vectors) {
  return std::min(kVectorRegisters * 3 / 4 / vectors, kMostRows);
}

// A piece of the depth, times one panel.
template <class A>
struct Piece {
  Left<A> left;
  int64_t length;  // of a run
  const A* right;
  int64_t right_step;
  Out<A> out;
  int last_lanes;
  Ahead& ahead;
};

// Multiplies the rows [first, end), `Rows` at a time.
template <class A, bool Transposed, int Rows, int Vectors>
void multiply_rows(const Piece<A>& p, int64_t first, int64_t end) {
  constexpr int N = kLanes<A>;
  for (; first < end; first += Rows) {
    Vec<A> sums[Rows][Vectors];
    JAXOPS_UNROLL for (int r = 0; r < Rows; ++r) {
      JAXOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
        __builtin_prefetch(p.out.pointers[first + r] + p.out.offset + v * N, 1);
        sums[r][v] = Vec<A>{};
      }
    }
    const A* right = p.right;
    Ahead::Cursor ahead = p.ahead.take(p.length * p.left.runs);
    const auto step = [&](auto&& value_of) JAXOPS_LAMBDA {
      Vec<A> factors[Vectors];
      JAXOPS_UNROLL for (int v = 0; v < Vectors; ++v) factors[v] = load(right + v * N);
      JAXOPS_UNROLL for (int r = 0; r < Rows; ++r) {
        const auto value = splat<Vec<A>>(value_of(r));
        JAXOPS_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] += value * factors[v];
      }
      right += Transposed ? p.right_step : Vectors * N;
      if (Vectors > 1 || ahead.step) ahead.advance();  // one vector leaves no load to spare
    };
    if constexpr (Transposed) {
      const A* const* column = p.left.pointers;
      do {
        const A* const values = *column + p.left.offset + first;
        if constexpr (Vectors > 1) prefetch(values, 96);
        step([&](int r) JAXOPS_LAMBDA { return values[r]; });
      } while (++column != p.left.pointers + p.length);
    } else {
      int64_t run = 0;
      do {
        const A* const* rows = p.left.pointers + run * p.left.pitch + first;
        int64_t k = p.left.offset;
        do {
          step([&](int r) JAXOPS_LAMBDA { return rows[r][k]; });
        } while (++k != p.left.offset + p.length);
      } while (++run != p.left.runs);
    }
    const Out<A> out = p.out;
    const int lanes = p.last_lanes;
    JAXOPS_UNROLL for (int r = 0; r < Rows; ++r) {
      A* const to = out.pointers[first + r] + out.offset;
      const A* const from = out.add ? to : out.bias;
      constexpr int kLast = (Vectors - 1) * N;
      JAXOPS_UNROLL for (int i = 0; i < kLast; i += N)
          store(to + i, load(from + i) + sums[r][i / N]);
      store_first(to + kLast, load_first(from + kLast, lanes) + sums[r][Vectors - 1], lanes);
    }
  }
}

// Float64 gets only whole blocks and single rows, which shortens the build.
template <class A>
constexpr bool kEveryHeight = kSpecialised && std::is_same_v<A, float>;

template <class A, bool Transposed>
constexpr auto kBlocks = [] {
  std::array<std::array<void (*)(const Piece<A>&, int64_t, int64_t), kMostRows + 1>, kMostVectors>
      table{};
  [&]<int... I>(std::integer_sequence<int, I...>) {
    const auto enter = [&]<int Rows, int Vectors>() {
      constexpr int kMost = most_rows(Vectors);
      if constexpr (Rows <= kMost) {
        constexpr int kHeight = kEveryHeight<A> || Rows == kMost ? Rows : 1;
        table[Vectors - 1][Rows] = multiply_rows<A, Transposed, kHeight, Vectors>;
      }
    };
    (enter.template operator()<I % kMostRows + 1, I / kMostRows + 1>(), ...);
  }(std::make_integer_sequence<int, kMostRows * kMostVectors>{});
  return table;
}();

template <class A, bool Transposed>
void multiply_piece(const Piece<A>& p, int vectors) {
  const auto& blocks = kBlocks<A, Transposed>[vectors - 1];
  const int most = most_rows(vectors);
  const int64_t rows = p.left.rows;
  // A few rows alone would wait for their own sums, so they share the last whole block's.
  int64_t rest = rows % most;
  if (rest && 2 * rest < most && rows > most) rest += most;
  if (rows > rest) blocks[most](p, 0, rows - rest);
  const int64_t last = rest > most ? rest / 2 : rest;
  if (rest > last) blocks[rest - last](p, rows - rest, rows - last);
  if (last) blocks[last](p, rows - last, rows);
}

template <class A, bool Transposed>
void multiply_panels(const Left<A>& left, const A* right, Panels<A> panels, const Out<A>& out,
                     Ahead& ahead) {
  alignas(64) static constexpr A kZeros[kPanel<A>] = {};
  // A piece is some whole runs, or a part of one.
  int64_t length = panels.depth, runs = 1, part = length;
  if (left.runs > 1) {
    part = length /= left.runs;
    runs = std::max<int64_t>(kLongestFloatSum / length, 1);
  }
  if (length > kLongestFloatSum)
    part = ceil_div(length, ceil_div<int64_t>(length, kLongestFloatSum));
  panels.for_each([&](int64_t column, int64_t count, int64_t offset, int64_t step) {
    const int vectors = ceil_div<int>(count, kLanes<A>);
    Piece<A> p{left, 0, nullptr, step, out, int(count) - (vectors - 1) * kLanes<A>, ahead};
    p.out.offset += column, p.out.bias = out.bias ? out.bias + column : kZeros;
    for (int64_t run = 0; run < left.runs; run += runs) {
      for (int64_t k = 0; k < length; k += part, p.out.add = true) {
        p.left.pointers = left.pointers + (Transposed ? k : run * left.pitch);
        p.left.offset = left.offset + (Transposed ? 0 : k);
        p.left.runs = std::min(runs, left.runs - run), p.length = std::min(part, length - k);
        p.right = right + offset + (run * length + k) * step;
        multiply_piece<A, Transposed>(p, vectors);
      }
    }
  });
}

}  // namespace

template <class A>
void multiply(const Left<A>& left, const A* right, Panels<A> panels, const Out<A>& out,
              Ahead& ahead) {
  multiply_panels<A, false>(left, right, panels, out, ahead);
}

template <class A>
void multiply_transposed(const Left<A>& left, const A* right, Panels<A> panels, const Out<A>& out,
                         Ahead& ahead) {
  multiply_panels<A, true>(left, right, panels, out, ahead);
}

template void multiply(const Left<float>&, const float*, Panels<float>, const Out<float>&, Ahead&);
template void multiply(const Left<double>&, const double*, Panels<double>, const Out<double>&,
                       Ahead&);
template void multiply_transposed(const Left<float>&, const float*, Panels<float>,
                                  const Out<float>&, Ahead&);
template void multiply_transposed(const Left<double>&, const double*, Panels<double>,
                                  const Out<double>&, Ahead&);

}  // namespace jaxops::cpu::conv
