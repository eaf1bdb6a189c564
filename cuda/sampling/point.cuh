// One thread's point and its taps. A kernel's `kRank` is 2 or 3 where it is specialized for linear
// interpolation of that rank, and 0 where the rank, the method and the grid's type are branches.
#pragma once

#include "cuda/device/flat_grid.cuh"
#include "ffi/interpolate.h"

namespace jaxops::cuda {

// Few points need these two, whose code is long.
template <class S>
__host__ __device__ __noinline__ S far_remainder(S v, S period) {
  return fmod(v, period);
}

inline __host__ __device__ __noinline__ int32_t far_fold(int32_t index, int32_t n, FillMode mode) {
  return fold(index, n, mode);
}

// What the formulas of ffi/points.h run on.
template <class S>
struct Numbers {
  using Scalar = S;
  using Real = S;
  using Int = int32_t;

  static JAXOPS_POINTWISE S real(S value) { return value; }
  static JAXOPS_POINTWISE int32_t integer(int32_t value) { return value; }
  static JAXOPS_POINTWISE S floor(S v) { return ::floor(v); }
  static JAXOPS_POINTWISE S rint(S v) { return ::rint(v); }
  static JAXOPS_POINTWISE S abs(S v) { return ::fabs(v); }
  static JAXOPS_POINTWISE bool any(bool condition) { return condition; }
  static JAXOPS_POINTWISE S remainder(S v, int32_t period) {
    return abs(v) < S(period) ? v : far_remainder(v, S(period));
  }
  static JAXOPS_POINTWISE int32_t fold(int32_t index, int32_t n, FillMode mode) {
    return far_fold(index, n, mode);
  }
};

// A point in the guide's type. A matrix makes it from `position`, with `divisor`.
template <class C>
struct Coordinates {
  C point[3], position[3], divisor;
};

template <class A>
struct Places {
  int32_t cell[3];
  A fraction[3], gain[3];
};

// Entry `i` of an array that lives in registers.
template <class T>
JAXOPS_DEVICE T pick(const T (&entries)[4], int i) {
  const T a = entries[0], b = entries[1], c = entries[2], d = entries[3];
  return i < 2 ? (i == 0 ? a : b) : (i == 2 ? c : d);
}

// The taps along x, y and z. A flat image has one along z.
template <class A>
struct Taps {
  AxisTaps<Numbers<A>> axes[3];

  JAXOPS_DEVICE A get_weight(int x, int y, int z) const {
    return pick(axes[2].weight, z) * pick(axes[1].weight, y) * pick(axes[0].weight, x);
  }
};

// An `Interpolation`, as its kernels take it.
struct Sampler {
  Lookup lookup;
  const void* guide;
  bool doubles;  // whether the guide is float64
  int32_t matrix_rows;
  int64_t lists, cells;
  WideDivider fan, points, width, height;

  explicit Sampler(const Interpolation& c)
      : lookup(c.lookup),
        guide(c.guide.data),
        doubles(c.guide.type == DType::kF64),
        matrix_rows(c.matrix_rows),
        lists(c.lists()),
        cells(c.cells),
        fan(std::max<int64_t>(c.fan, 1)),
        points(std::max<int64_t>(c.points, 1)),
        width(c.size[0]),
        height(c.size[1]) {}

  // Overwrites the fields that `with_rank` has checked with constants, which removes branches.
  template <int kRank>
  JAXOPS_DEVICE void specialize() {
    if constexpr (kRank != 0) {
      lookup.rank = kRank;
      lookup.taps = 2;
      doubles = false;
#pragma unroll
      for (int k = 0; k < 3; ++k) lookup.axes[k].order = 0;
    }
  }

  JAXOPS_DEVICE int64_t get_image_index(int64_t list) const {
    fan.peel(list);
    return list;
  }

  template <class C>
  JAXOPS_DEVICE Coordinates<C> coordinates(int64_t list, int64_t index) const {
    Coordinates<C> c = {};
    const int rank = lookup.rank;
    if (!matrix_rows) {
      const C* point = static_cast<const C*>(guide) + (list * points.divisor() + index) * rank;
      c.point[0] = point[0], c.point[1] = point[1], c.point[2] = point[rank - 1];
      return c;
    }
    c.position[0] = width.peel(index), c.position[1] = height.peel(index), c.position[2] = index;
    const C* matrix = static_cast<const C*>(guide) + list * matrix_rows * (rank + 1);
    const auto row = [&](int i) {
      return rank == 2 ? row_times<Numbers<C>, 2>(matrix + 3 * i, c.position)
                       : row_times<Numbers<C>, 3>(matrix + 4 * i, c.position);
    };
    c.divisor = matrix_rows > rank ? row(rank) : 1;
#pragma unroll
    for (int k = 0; k < 3; ++k) c.point[k] = k < rank ? row(k) / c.divisor : 0;
    return c;
  }

  template <class A>
  JAXOPS_DEVICE Places<A> places(int64_t list, int64_t index) const {
    const auto from = [&]<class C>(const Coordinates<C>& c) {
      Places<A> p = {};
#pragma unroll
      for (int k = 0; k < 3; ++k) {
        if (k >= lookup.rank) continue;
        const Place<C> place = locate<Numbers<C>>(lookup, lookup.axes[k], c.point[k]);
        p.cell[k] = place.cell, p.fraction[k] = place.fraction, p.gain[k] = place.gain;
      }
      return p;
    };
    return doubles ? from(coordinates<double>(list, index)) : from(coordinates<A>(list, index));
  }

  // With `more` derivatives along every axis. Those past the method's degree are zero.
  template <class A>
  JAXOPS_DEVICE Taps<A> taps(const Places<A>& p, int more = 0) const {
    using L = Numbers<A>;
    Taps<A> taps = {};
    taps.axes[2].weight[0] = !more;
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      const int32_t n = lookup.axes[k].n, order = lookup.axes[k].order + more;
      if (k >= lookup.rank || order >= lookup.taps) continue;
      const auto of = [&]<int kTaps>() {
        return axis_taps<L, kTaps>(lookup.mode, n, order, p.cell[k], p.fraction[k], p.gain[k]);
      };
      taps.axes[k] = lookup.taps == 1   ? of.template operator()<1>()
                     : lookup.taps == 2 ? of.template operator()<2>()
                                        : of.template operator()<4>();
    }
    return taps;
  }

  // The weight of the fill, with the taps of `sloped` along `axis` if that is not -1.
  template <class A>
  JAXOPS_DEVICE A fill_weight(const Places<A>& p, const Taps<A>& taps, const Taps<A>& sloped,
                              int axis) const {
    FillWeight<Numbers<A>> fill;
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      const A outside = k == axis ? sloped.axes[k].outside : taps.axes[k].outside;
      fill.add(outside, lookup.axes[k].order + (k == axis));
    }
    return fill.value(min(min(p.cell[0], p.cell[1]), p.cell[2]) == kNowhere);
  }

  // Calls f(x, y, z) for each index below `count` on each axis of the image.
  template <int kRank, class F>
  JAXOPS_DEVICE void for_each_index(int count, F f) const {
#pragma unroll(kRank ? 2 : 1)
    for (int z = 0; z < (lookup.rank == 3 ? count : 1); ++z) {
#pragma unroll(kRank ? 2 : 1)
      for (int y = 0; y < count; ++y) {
#pragma unroll(kRank ? 2 : 1)
        for (int x = 0; x < count; ++x) f(x, y, z);
      }
    }
  }

  JAXOPS_DEVICE int32_t get_pixel_index(int32_t x, int32_t y, int32_t z) const {
    return (z * lookup.axes[1].n + y) * lookup.axes[0].n + x;
  }

  // Calls f(pixel index, x, y, z) for each tap. Every pixel index is in range.
  template <int kRank, class A, class F>
  JAXOPS_DEVICE void for_each_tap(const Taps<A>& taps, F f) const {
    for_each_index<kRank>(lookup.taps, [&](int x, int y, int z) {
      const int32_t pixel = get_pixel_index(
          pick(taps.axes[0].index, x), pick(taps.axes[1].index, y), pick(taps.axes[2].index, z));
      f(pixel, x, y, z);
    });
  }
};

// Calls f(kRank), as an integral constant. Only a type for which `kSpecialized` holds gets a
// specialized kernel.
template <bool kSpecialized, class F>
void with_rank(const Interpolation& c, F&& f) {
  if constexpr (kSpecialized) {
    const PointAxis* axes = c.lookup.axes;
    const bool is_derivative = axes[0].order || axes[1].order || axes[2].order;
    if (c.lookup.taps == 2 && c.guide.type == DType::kF32 && !is_derivative) {
      return c.lookup.rank == 2 ? f(Constant<2>{}) : f(Constant<3>{});
    }
  }
  f(Constant<0>{});
}

}  // namespace jaxops::cuda
