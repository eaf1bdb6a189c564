// What selection and cropping share: a result of rows, written in flat 16-byte vectors.
#pragma once

#include <numeric>

#include "cuda/device/flat_grid.cuh"
#include "ffi/select.h"

namespace jaxops::cuda {

// A unit of a result (planes, depth, height, length).
struct Place {
  int64_t plane, unit;
  int32_t z, y;
};

// The shape of such a result.
struct Rows {
  WideDivider depth, height, length;
  int64_t units;  // in all

  Rows(int64_t planes, int64_t depth, int64_t height, int64_t length)
      : depth(depth), height(height), length(length), units(planes * depth * height * length) {}

  JAXOPS_DEVICE Place at(int64_t row, int64_t unit) const {
    const int32_t y = height.peel(row), z = depth.peel(row);
    return {row, unit, z, y};
  }

  JAXOPS_DEVICE Place at(int64_t index) const {
    const int64_t unit = length.peel(index);
    return at(index, unit);
  }

  JAXOPS_DEVICE void next_row(Place& p) const {
    if (++p.y == height.divisor()) p.y = 0, ++p.z;
    if (p.z == depth.divisor()) p.z = 0, ++p.plane;
  }
};

// Calls f(U{}) for the widest unit U that divides a pixel.
template <class F>
void with_unit(int64_t pixel_bytes, F&& f) {
  if (pixel_bytes % 16 == 0) return f(uint4{});
  with_bits(std::gcd(pixel_bytes, 8), f);
}

// Writes the vector at `index`, which is at `p` and may cross rows, one unit at a time.
// `source.row(p)` describes the input of a row, and `source.read(row, unit)` gives one unit of it.
template <class U, class Source>
JAXOPS_DEVICE void copy_units(const Rows& rows, const Source& source, int64_t index, Place p,
                              U* result) {
  constexpr int N = kLanes<U>;
  auto row = source.row(p);
  const auto next = [&] {
    if (p.unit == rows.length.divisor()) {
      rows.next_row(p);
      p.unit = 0;
      row = source.row(p);
    }
    return source.read(row, p.unit++);
  };
  if (index + N <= rows.units) {
    Vec<U, N> v;
#pragma unroll
    for (int i = 0; i < N; ++i) v[i] = next();
    store(result + index, v);
  } else if constexpr (N > 1) {
#pragma unroll 1
    for (; index < rows.units; ++index) result[index] = next();
  }
}

}  // namespace jaxops::cuda
