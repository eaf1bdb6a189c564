// Where a point lies in an image, and the weights of the cells around it, for both back ends.
// jaxops/reference/sampling/points.py has the same formulas, and all three find the same cell.
//
// The functions take a type L, whose `Real` and `Int` are numbers on a GPU and vectors on a CPU. It
// gives them `real`, `integer`, `floor`, `rint`, `abs`, `remainder` (as fmod), `fold` and `any`.
#pragma once

#include <limits>

#include "ffi/fill.h"

#define JAXOPS_POINTWISE JAXOPS_HOST_DEVICE inline __attribute__((always_inline))

namespace jaxops {

// Twice this, the period of a reflection, leaves room in 32 bits.
constexpr int32_t kLongestSampledAxis = 1 << 29;

// The cell of a point that is not finite, or whose taps all lie in a constant fill.
constexpr int32_t kNowhere = -2 * kLongestSampledAxis;

struct PointAxis {
  int32_t n = 1;
  int32_t order = 0;            // of the derivative that the weights take along this axis
  double scale = 1, shift = 0;  // a normalized coordinate p is at (p + 1) * scale - shift
};

struct Lookup {
  int32_t rank;
  int32_t taps;  // along an axis: 1 for nearest, 2 for linear and 4 for cubic
  FillMode mode;
  bool normalized;
  bool folds_point;   // as PyTorch does, before it finds the taps
  PointAxis axes[3];  // x, y, z
};

// A product that is rounded before anything is added to it, even if the compiler fuses operations.
template <class L, class V>
JAXOPS_POINTWISE V rounded_product(V a, V b) {
  return a * b + L::real(0);
}

template <class V>
JAXOPS_POINTWISE V clamped(V v, V low, V high) {
  v = v > low ? v : low;
  return v < high ? v : high;
}

// One row of a matrix, times the output's position `at`, which ends in an implied 1.
template <class L, int kRank, class S, class V>
JAXOPS_POINTWISE V row_times(const S* row, const V* at) {
  V sum = L::real(row[kRank]);
  if constexpr (kRank == 3) sum = rounded_product<L>(L::real(row[2]), at[2]) + sum;
  sum = rounded_product<L>(L::real(row[1]), at[1]) + sum;
  return rounded_product<L>(L::real(row[0]), at[0]) + sum;
}

// A coordinate, as a whole `cell` and a `fraction`. `gain` is their derivative in the coordinate.
template <class V>
struct Place {
  V cell, fraction, gain;
};

template <class L, class V>
JAXOPS_POINTWISE Place<V> locate(const Lookup& lookup, const PointAxis& axis, V coordinate) {
  const V zero = L::real(0), last = L::real(axis.n - 1);
  const V largest = L::real(std::numeric_limits<typename L::Scalar>::max());
  V u = coordinate, gain = L::real(axis.scale);
  if (lookup.normalized) u = rounded_product<L>(u + L::real(1), gain) - L::real(axis.shift);
  if (lookup.mode == FillMode::kConstant) {
    const V cell = lookup.taps == 1 ? L::rint(u) : L::floor(u), reach = L::real(lookup.taps / 2);
    const V final = L::real(axis.n - 1 + lookup.taps / 4);
    return {((cell >= -reach) & (cell <= final)) ? cell : L::real(kNowhere), u - cell, gain};
  }

  u = clamped(u, -largest, largest);
  const bool repeats = lookup.mode != FillMode::kEdge && axis.n > 1;
  const int32_t period =
      lookup.mode == FillMode::kWrap ? axis.n : 2 * (axis.n - (lookup.mode == FillMode::kReflect));
  if (lookup.folds_point) {
    if (repeats) {
      const V margin = L::real(lookup.mode == FillMode::kSymmetric ? 0.5 : 0), from = u + margin;
      const V ahead = L::remainder(L::abs(from), period), back = L::real(period) - ahead;
      gain = (from < zero) ^ (ahead > back) ? -gain : gain;
      u = (ahead > back ? back : ahead) - margin;
    }
    gain = ((u > zero) & (u < last)) ? gain : zero;
    u = clamped(u, zero, last);
  }
  const V cell = lookup.taps == 1 ? L::rint(u) : L::floor(u);
  const V near = repeats ? L::remainder(cell, period) : clamped(cell, L::real(-2), L::real(axis.n));
  return {L::abs(coordinate) <= largest ? near : L::real(kNowhere), u - cell, gain};
}

// The weights of the two cubic taps on one side of a point, which is `f` past the nearer one, or
// their derivatives in `f`. `h` is 1 - f.
template <class L, class V>
JAXOPS_POINTWISE void cubic_side(int order, V f, V h, V& outer, V& inner) {
  const auto c = [](double value) { return L::real(value); };
  if (order == 0) {
    outer = c(-0.75) * f * h * h, inner = h * (c(1) + f - c(1.25) * f * f);
  } else if (order == 1) {
    outer = c(-0.75) * h * (c(1) - c(3) * f), inner = f * (c(3.75) * f - c(4.5));
  } else if (order == 2) {
    outer = c(3) - c(4.5) * f, inner = c(7.5) * f - c(4.5);
  } else {
    outer = c(-4.5), inner = c(7.5);
  }
}

// The taps of a point along one axis. Every index is in range. The weights of the taps that lie in
// a constant fill are 0, and `outside` is what they would add up to.
template <class L>
struct AxisTaps {
  typename L::Int index[4];
  typename L::Real weight[4], outside;
};

// Whether the two linear taps are always a cell and the next, in that order, if there are two
// cells.
JAXOPS_POINTWISE bool taps_are_neighbours(FillMode mode) { return mode != FillMode::kWrap; }

// `order` is below kTaps. Two linear taps on one cell become one, so their slope is exactly 0.
template <class L, int kTaps, class I, class V>
JAXOPS_POINTWISE AxisTaps<L> axis_taps(FillMode mode, int32_t n, int order, I cell, V f, V gain) {
  const V zero = L::real(0), one = L::real(1);
  AxisTaps<L> taps = {};
  auto& index = taps.index;
  auto& weight = taps.weight;
  if constexpr (kTaps == 1) {
    weight[0] = one;
  } else if constexpr (kTaps == 2) {
    weight[0] = order ? -gain : one - f, weight[1] = order ? gain : f;
  } else {
    cubic_side<L>(order, f, one - f, weight[0], weight[1]);
    cubic_side<L>(order, one - f, f, weight[3], weight[2]);
    for (int i = 0; i < order; ++i) {
      weight[0] *= gain, weight[1] *= gain, weight[2] *= -gain, weight[3] *= -gain;
    }
  }
  const I first = cell - kTaps / 4, start = L::integer(0), end = L::integer(n);
  const auto each = [](auto f) __attribute__((always_inline)) {
    f(0);
    if constexpr (kTaps > 1) f(1);
    if constexpr (kTaps > 2) f(2), f(3);
  };
  each([&](int t) __attribute__((always_inline)) { index[t] = first + t; });
  if (!L::any((first < start) | (first > end - kTaps))) return taps;

  const auto nowhere = cell == L::integer(kNowhere);
  each([&](int t) __attribute__((always_inline)) {
    if (mode == FillMode::kConstant) {
      const auto inside = (index[t] >= start) & (index[t] < end);
      taps.outside += inside ? zero : weight[t];
      weight[t] = inside ? weight[t] : zero;
    } else {
      weight[t] = nowhere ? zero : weight[t];
    }
    index[t] = L::fold(nowhere ? start : index[t], n, mode);
  });
  if (kTaps == 2 && (taps_are_neighbours(mode) || n == 1)) {
    const I lower = index[0] < index[1] ? index[0] : index[1];
    const I low = clamped(lower, start, L::integer(n > 1 ? n - 2 : 0));
    const V a = weight[0], b = weight[1];
    weight[0] = (index[0] == low ? a : zero) + (index[1] == low ? b : zero);
    weight[1] = (index[0] == low ? zero : a) + (index[1] == low ? zero : b);
    index[0] = low, index[1] = low + int32_t{n > 1};
  }
  return taps;
}

// The weight of a constant fill at a point, gathered axis by axis.
template <class L, class V = typename L::Real>
struct FillWeight {
  V weight = L::real(0);
  bool whole = true;  // whether the weights of all the taps add up to 1, and not to 0

  JAXOPS_POINTWISE void add(V outside, int order) {
    weight = (order ? L::real(0) : weight) + (L::real(whole) - weight) * outside;
    whole &= !order;
  }
  template <class Mask>
  JAXOPS_POINTWISE V value(Mask nowhere) const {
    return nowhere ? L::real(whole) : weight;
  }
};

// Takes the gradient in a point, `slope`, to that in the numerators and the divisor of a projective
// matrix. A point that is not finite has none.
template <class L, int kRank, class V>
JAXOPS_POINTWISE void through_division(const V* point, V divisor, V* slope) {
  const V zero = L::real(0);
  slope[kRank] = zero;
  for (int k = 0; k < kRank; ++k) {
    const auto moves = slope[k] != zero;
    slope[k] = moves ? slope[k] / divisor : zero;
    slope[kRank] -= moves ? slope[k] * point[k] : zero;
  }
}

}  // namespace jaxops
