// How a thread finds its output and that output's windows.
#pragma once

#include "cuda/device/divider.cuh"
#include "cuda/device/elements.cuh"
#include "cuda/device/flat_grid.cuh"
#include "ffi/runtime/plan.h"

namespace jaxops::cuda {

// Kernels never read the table of an identity axis, so a launcher can make one up.
inline Axis identity_axis(int32_t n) {
  Axis a{};
  a.n = a.m = n;
  a.step = a.taps = a.period = a.advance = a.high = a.regular = 1;
  return a;
}

JAXOPS_DEVICE Window window_of(const Axis& a, int32_t output) {
  return a.is_identity() ? Window{output, 1, 0} : a.window(output);
}

// One vector of outputs. Offsets count elements.
struct Site {
  int64_t in;   // the vector's channels in the first cell of its input plane
  int64_t out;  // the vector itself
  int32_t at[3];
  Window windows[3];
};

// Numbers the vectors of `lanes` channels in memory order, with one number for every strip of
// `rows` rows.
struct Sites {
  Sites(const Plan& p, int lanes, int rows = 1)
      : lanes(lanes),
        rows(rows),
        count(p.outer * p.axes[0].m * ceil_div<int64_t>(p.axes[1].m, rows) * p.axes[2].m *
              (p.inner / lanes)),
        in_size(p.in_plane() * p.inner),
        vectors(p.inner / lanes),
        columns(p.axes[2].m),
        strips(ceil_div<int64_t>(p.axes[1].m, rows)),
        layers(p.axes[0].m) {
    int64_t stride = p.inner;
    for (int i = 2; i >= 0; stride *= p.axes[i--].n) {
      strides[i] = stride;
      pitches[i] = p.axes[i].taps > 1 ? stride * p.axes[i].step : 0;
    }
  }

  // The site in the first row of a strip.
  JAXOPS_DEVICE Site find(const Plan& p, int64_t number) const {
    Site site;
    const int64_t channel = vectors.peel(number) * lanes;
    site.at[2] = static_cast<int32_t>(columns.peel(number));
    site.at[1] = static_cast<int32_t>(strips.peel(number)) * rows;
    site.at[0] = static_cast<int32_t>(layers.peel(number));
    site.in = number * in_size + channel;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      number = number * p.axes[i].m + site.at[i];
      site.windows[i] = window_of(p.axes[i], site.at[i]);
    }
    site.out = number * p.inner + channel;
    return site;
  }

  // The offset of the first tap of a site's window.
  JAXOPS_DEVICE int64_t corner(const Site& site) const {
    int64_t offset = site.in;
#pragma unroll
    for (int i = 0; i < 3; ++i) offset += static_cast<uint32_t>(site.windows[i].first) * strides[i];
    return offset;
  }

  int32_t lanes, rows;
  int64_t count, in_size;
  int64_t strides[3], pitches[3];  // between inputs, and between taps
  WideDivider vectors, columns, strips, layers;
};

// The flat index in the input plane of a tap of `windows`.
JAXOPS_DEVICE int64_t cell_of(const Plan& p, const Window* windows, int32_t z, int32_t y,
                              int32_t x) {
  const Axis* a = p.axes;
  const int64_t row =
      int64_t{windows[0].first + z * a[0].step} * a[1].n + (windows[1].first + y * a[1].step);
  return row * a[2].n + (windows[2].first + x * a[2].step);
}

JAXOPS_DEVICE bool is_empty(const Window* windows) {
  return windows[0].count == 0 || windows[1].count == 0 || windows[2].count == 0;
}

}  // namespace jaxops::cuda
