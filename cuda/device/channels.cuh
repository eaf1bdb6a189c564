// How threads divide the channels of arrays of shape (outer, planes, pixels, inner).
#pragma once

#include <algorithm>

#include "cuda/device/divider.cuh"
#include "cuda/device/flat_grid.cuh"

namespace jaxops::cuda {

// The channels that a thread processes together. With `kVector` they are 16 contiguous bytes.
// Otherwise they are up to four channels of one plane, or where `inner` is 1, up to four planes.
template <class T, bool kVector>
struct ChannelGroup {
  static constexpr int kWidth = kVector ? kLanes<T> : 4;

  int32_t plane, channel;  // of the first channel
  int32_t count, planes, inner;

  // The offset of the first channel in pixel 0 of element `outer`.
  JAXOPS_DEVICE int64_t get_offset(int64_t outer, int64_t pixel_count) const {
    return (outer * planes + plane) * pixel_count * inner + channel;
  }

  // Reads zeros for the channels past `count`.
  template <class A, class U>
  JAXOPS_DEVICE Vec<A, kWidth> load_pixel_as(const U* first, int64_t pixel_count) const {
    if constexpr (kVector) return load_as<A, kWidth>(first);
    const int64_t stride = inner == 1 ? pixel_count : 1;
    Vec<A, kWidth> values;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      U element = {};
      if (i == 0 || i < count) element = first[i * stride];
      values[i] = convert<A>(element);
    }
    return values;
  }

  template <class U>
  JAXOPS_DEVICE Vec<U, kWidth> load_pixel(const U* first, int64_t pixel_count) const {
    return load_pixel_as<U>(first, pixel_count);
  }

  template <class U, class A>
  JAXOPS_DEVICE void store_pixel(U* first, int64_t pixel_count,
                                 const Vec<A, kWidth>& values) const {
    if constexpr (kVector) return store_global(first, convert<U>(values));
    const int64_t stride = inner == 1 ? pixel_count : 1;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (i == 0 || i < count) first[i * stride] = convert<U>(values[i]);
    }
  }

  // `step` is 0 where one value fills every channel.
  template <class U>
  JAXOPS_DEVICE Vec<U, kWidth> load_fill(const U* fill, int64_t step) const {
    Vec<U, kWidth> values = {};
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (i < count) values[i] = fill[(int64_t{plane} * inner + channel + i) * step];
    }
    return values;
  }
};

// The channel groups of a call, numbered in memory order.
template <class T, bool kVector>
struct ChannelGroups {
  using Group = ChannelGroup<T, kVector>;
  static constexpr int kWidth = Group::kWidth;

  int32_t planes, inner, count;
  Divider per_plane;

  ChannelGroups(int64_t plane_count, int64_t inner_size) : planes(plane_count), inner(inner_size) {
    require(plane_count * inner_size < (1 << 30),
            "on a GPU, an image has fewer than 2^30 channels");
    per_plane = Divider(std::max(ceil_div(inner, kWidth), 1));
    count = inner == 1 ? ceil_div(planes, kWidth) : planes * ceil_div(inner, kWidth);
  }

  JAXOPS_DEVICE Group get(int32_t index) const {
    if (!kVector && inner == 1) {
      return {index * kWidth, 0, min(planes - index * kWidth, kWidth), planes, inner};
    }
    const int32_t channel = per_plane.peel(index) * kWidth;
    return {index, channel, kVector ? kWidth : min(inner - channel, kWidth), planes, inner};
  }

  // The base-2 logarithm of the number of consecutive threads that share one point. Up to 8 threads
  // read one cache line of a pixel. Across planes, up to 4 keep whole sectors of points together.
  int get_lane_bits() const {
    return std::bit_width(uint32_t(std::clamp(count, 1, inner == 1 ? 4 : 8))) - 1;
  }
};

// Calls f(groups). Integers, whose pixels are seldom wide, never use vectors.
template <class T, class F>
void with_channel_groups(int64_t planes, int64_t inner, F&& f) {
  if constexpr (!std::is_integral_v<T>) {
    if (inner % kLanes<T> == 0) return f(ChannelGroups<T, true>(planes, inner));
  }
  f(ChannelGroups<T, false>(planes, inner));
}

}  // namespace jaxops::cuda
