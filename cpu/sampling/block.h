// The taps of a block of points. Every pass finds them a vector of points at a time, into tables
// that stay in the first-level cache, so no grid and no table of the whole call is stored.
#pragma once

#include "cpu/sampling/lanes.h"
#include "cpu/simd/elements.h"
#include "ffi/interpolate.h"

namespace jaxops::cpu {

constexpr int kBlock = kPointsPerPart;
constexpr int kMostTaps = 16;

// What finding a point's taps costs, in the bytes that `parallel` counts.
constexpr int64_t kCostOfPoint = 64;

// Which points a block holds. Blocks are numbered through the lists of every image.
struct Span {
  int64_t list, image, first;
  int count;

  Span(const Interpolation& c, int64_t block)
      : list(block / c.parts()),
        image(c.fan == 1 ? list : list / c.fan),
        first((block - list * c.parts()) * kBlock),
        count(min<int64_t>(kBlock, c.points - first)) {}

  void advance(const Interpolation& c) {
    first += kBlock;
    if (first >= c.points) first = 0, ++list, image = c.fan == 1 ? list : list / c.fan;
    count = min<int64_t>(kBlock, c.points - first);
  }

  // The index in `values` of the first point, in one plane.
  int64_t values_at(const Interpolation& c, int64_t plane) const {
    return ((list * c.planes + plane) * c.points + first) * c.inner;
  }
  // The points with those that fill the last vector, of any type.
  int padded() const { return round_up(count, kLanes<float>); }
};

// The coordinates of a block's points, in the guide's type C, as rows for x, y and z.
template <class C>
struct alignas(64) Coordinates {
  C point[3][kBlock];
  C position[3][kBlock + kLanes<C>], divisor[kBlock];  // of a matrix's points

  Coordinates(const Interpolation& c, const Span& span);
};

// The taps of a block, for sums in A. They are numbered with x fastest, and the padding's have no
// weight.
template <class A>
struct alignas(64) Block {
  int32_t offset[kMostTaps][kBlock];
  A weight[kMostTaps][kBlock];
  A fill_weight[kBlock];  // if the call is `filled`
  int32_t cell[3][kBlock];
  A fraction[3][kBlock], gain[3][kBlock];
  int count;
  uint64_t idle;  // bit i may say that no tap in vector i has a weight

  // Finds the taps, with each cell `unit` long. `differentiate` needs `keep_places`.
  void find(const Interpolation& c, const Span& span, int32_t unit, bool keep_places = false);
  // Sums `values`, which has a row for each tap and then one for the fill, with the weights'
  // derivatives along each axis.
  void differentiate(const Interpolation& c, const A (*values)[kBlock], A (*slopes)[kBlock]) const;
};

// Calls f(A{}) for the type in which the call's sums are made.
template <class F>
void with_sum_type(const Interpolation& c, F&& f) {
  c.image.type == DType::kF64 ? f(double{}) : f(float{});
}

// The fill of every channel.
template <class T>
std::vector<T> fill_of_channels(const Interpolation& c) {
  std::vector<T> fill(c.channels());
  for (int64_t i = 0; c.filled && i < c.channels(); ++i) fill[i] = c.fill.as<T>()[i * c.fill_step];
  return fill;
}

}  // namespace jaxops::cpu
