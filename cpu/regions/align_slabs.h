// RoIAlign works on slabs: some channels of one image, with each pixel's channels side by side.
#pragma once

#include "cpu/simd/transpose.h"
#include "ffi/regions/align.h"

namespace jaxops::cpu {

// How the channels of an array (planes, pixels, inner) divide into slabs of `width`.
class Slabs {
 public:
  // `boxes` is how many read each image.
  Slabs(const Align& a, double boxes) : planes_(a.planes), inner_(a.inner) {
    // Interleaving planes costs a pass over the map, and saves scalar work on every row of bins.
    const double scalar_work = boxes * a.y.bins * (4.0 * a.x.bins + 32);
    interleaved = inner_ == 1 && planes_ > 1 && 2 * scalar_work > double(a.y.n) * a.x.n;
    if (interleaved) {
      width = min<int64_t>(planes_, 16);
    } else if (a.transposed && inner_ > 64) {
      width = round_up<int64_t>(ceil_div(inner_, ceil_div<int64_t>(inner_, 64)),
                                16);  // keeps a band in cache
    } else {
      width = inner_;
    }
    per_plane_ = ceil_div(inner_, width);
    count = interleaved ? ceil_div(planes_, width) : planes_ * per_plane_;
  }

  // Copies pixels [first, first + length) of a slab out of `array`, whose planes have `pixels`.
  template <class T, class A>
  void get(int64_t slab, const T* array, int64_t pixels, int64_t first, int64_t length,
           A* to) const {
    const auto [offset, channels] = locate(slab, pixels, first);
    if (interleaved) return transpose<A>(array + offset, pixels, to, width, channels, length);
    copy_pixels<A>(array + offset, inner_, to, width, length, channels);
  }

  // The reverse of `get`.
  template <class T, class A>
  void put(int64_t slab, T* array, int64_t pixels, int64_t first, int64_t length,
           const A* from) const {
    const auto [offset, channels] = locate(slab, pixels, first);
    if (interleaved) return transpose<A>(from, width, array + offset, pixels, length, channels);
    copy_pixels<A>(from, width, array + offset, inner_, length, channels);
  }

  bool interleaved;  // whether a slab is made of several planes
  int64_t width, count;

 private:
  std::pair<int64_t, int64_t> locate(int64_t slab, int64_t pixels, int64_t first) const {
    if (interleaved) return {slab * width * pixels + first, min(width, planes_ - slab * width)};
    const int64_t channel = slab % per_plane_ * width;
    return {(slab / per_plane_ * pixels + first) * inner_ + channel, min(width, inner_ - channel)};
  }

  template <class A, class From, class To>
  static void copy_pixels(const From* from, int64_t from_pitch, To* to, int64_t to_pitch,
                          int64_t pixels, int64_t channels) {
    if (from_pitch == to_pitch) channels *= std::exchange(pixels, 1);
    for (int64_t i = 0; i < pixels; ++i)
      convert<A>(from + i * from_pitch, to + i * to_pitch, channels);
  }

  int64_t planes_, inner_, per_plane_;
};

}  // namespace jaxops::cpu
