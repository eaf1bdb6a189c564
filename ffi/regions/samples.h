// Where RoIAlign samples a box along one axis, and what weight that gives each cell.
//
// A bin's samples are evenly spaced, so the weights have a closed form, and no time depends on the
// number of samples. jaxops/reference/align.py has the same formulas.
#pragma once

#include <math.h>

#include "ffi/runtime/types.h"

namespace jaxops {

// One axis of a call: `n` cells, and `bins` outputs for each box.
struct BoxAxis {
  int32_t n, bins;
  int32_t ratio;  // samples per bin, or 0 to adapt to the box
  bool aligned;
  double scale;
};

// The bounds of a step, which keep it and its reciprocal finite and normal.
constexpr double kShortestStep = 0x1p-60, kLongestStep = 0x1p60;

// NaN becomes `low`.
template <class A>
JAXOPS_HOST_DEVICE A bounded(A value, A low, A high) {
#ifdef __CUDA_ARCH__
  return fmin(fmax(value, low), high);
#else
  value = value > low ? value : low;
  return value < high ? value : high;
#endif
}

// The index in [0, n) that is nearest to floor(position).
template <class A>
JAXOPS_HOST_DEVICE int32_t index_at(A position, int32_t n) {
  return position >= A(n - 1) ? n - 1 : position > 0 ? static_cast<int32_t>(position) : 0;
}

// The samples of one bin that are in the image, at `first + j * step` for j in [0, count). Each
// weighs `share`, which the cells on either side split, or an edge cell takes whole.
template <class A>
struct alignas(16) Samples {
  A first, step, count, share;
};

// Finds the cells, of an axis of `n`, to which a bin's samples give weight.
template <class A>
class Cells {
 public:
  JAXOPS_HOST_DEVICE Cells(Samples<A> samples, int32_t n)
      : s_(samples), density_(1 / s_.step), last_(s_.first + (s_.count - 1) * s_.step), n_(n) {}

  // With `after`, visits in rising order every cell that has a weight, and a few that have none.
  // Both return `end()` when there is no more.
  JAXOPS_HOST_DEVICE int32_t first() const { return s_.count > 0 ? index_at(s_.first, n_) : n_; }

  JAXOPS_HOST_DEVICE int32_t end() const { return n_; }

  JAXOPS_HOST_DEVICE int32_t after(int32_t cell) const {
    if (A(cell) > last_) return n_;
    if (s_.step <= 2) return cell + 1;
    const int32_t next = index_at(s_.first + below(A(cell) - s_.first) * s_.step, n_);
    return next > cell ? next : cell + 1;
  }

  JAXOPS_HOST_DEVICE A weight(int32_t cell) const {
    const A distance = A(cell) - s_.first, half = s_.step / 2;
    const A a = below(distance - 1), b = below(distance), c = below(distance + 1);
    // Samples [a, b) are in the unit before the cell, and [b, c) in the one after.
    const A before = (b - a) * bounded<A>(1 - (distance - (a + b - 1) * half), 0, 1);
    const A behind = (c - b) * bounded<A>(1 + (distance - (b + c - 1) * half), 0, 1);
    return ((cell == 0 ? b : before) + (cell == n_ - 1 ? s_.count - b : behind)) * s_.share;
  }

 private:
  // The number of samples less than `distance` past the first.
  JAXOPS_HOST_DEVICE A below(A distance) const {
    return bounded<A>(ceil(distance * density_), 0, s_.count);
  }

  Samples<A> s_;
  A density_, last_;
  int32_t n_;
};

// A box along one axis. The arithmetic rounds as torchvision's and ONNX Runtime's does, because a
// last bit decides the number of samples, and whether one on the image's border counts.
template <class A>
struct Span {
  A start, bin;
  A grid;  // the samples in each bin: 0 for a box that has none

  JAXOPS_HOST_DEVICE Span(const BoxAxis& axis, A from, A to) {
    const A offset = axis.aligned ? 0.5 : 0, scale = axis.scale;
    start = product(from, scale) - offset;
    A extent = (product(to, scale) - offset) - start;
    const bool finite = extent - extent == 0;
    if (!axis.aligned && extent < 1) extent = 1;
    bin = extent / A(axis.bins);
    grid = axis.ratio > 0 ? A(axis.ratio) : ceil(bin);
    if (!finite || grid <= 0) start = bin = grid = 0;
  }

  // The samples of bin `index` that are in [-1, n].
  JAXOPS_HOST_DEVICE Samples<A> samples(int32_t index, int32_t n) const {
    if (grid == 0) return {0, 1, 0, 0};
    const A width = fabs(bin), low = start + product(A(index + (bin < 0)), bin);
    const A step = bounded<A>(width / grid, kShortestStep, width + 1);
    const auto position = [&](A j) { return low + (j + A(0.5)) * width / grid; };
    if (low >= -1 && low + width < A(n)) return {position(0), step, grid, 1 / grid};

    const auto below = [&](A limit) {
      const A j = bounded<A>(ceil((limit - low) / step - A(0.5)), 0, grid);
      return j > 0 && position(j - 1) >= limit ? j - 1
             : j < grid && position(j) < limit ? j + 1
                                               : j;
    };
    const A skipped = below(-1);
    A first = position(skipped), count = below(nextafter(A(n), A(INFINITY))) - skipped;
    if (skipped > A(sizeof(A) == 4 ? 0x1p22 : 0x1p51)) {
      // Floats cannot number samples this far into a bin, so count from the image's border.
      first = step / 2 - 1;
      count = ceil((bounded<A>(low + width, -1, A(n)) - first) / step);
    }
    return {bounded<A>(first, -1, A(n)), bounded<A>(step, 0, kLongestStep),
            bounded<A>(count, 0, grid), 1 / grid};
  }

 private:
  // A rounded product, which the compiler cannot fuse with the addition that follows.
  JAXOPS_HOST_DEVICE static A product(A a, A b) { return fma(a, b, A(0)); }
};

}  // namespace jaxops
