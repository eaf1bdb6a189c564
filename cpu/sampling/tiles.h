// Moves tiles of pixels by channels between an array and the form that the kernels compute in.
#pragma once

#include "cpu/runtime.h"
#include "cpu/sampling/prefetch.h"

namespace jaxops::cpu {

// The channels of a tile, which with a block's points fits the first-level cache.
constexpr int kTileChannels = 32;

// With this many whole images or slabs, none is shared among threads.
constexpr int64_t kEnoughTasks = 8;

// Part of an array. Either its channels are neighbours, or else its pixels are, and it is a float.
struct Tile {
  const Buffer& array;
  int64_t start, pixels, channels, pixel_step, channel_step;

  // The tile itself, if it is already in A with its channels last.
  template <class A>
  A* in_place() const {
    const bool ready = array.type == (sizeof(A) == 8 ? DType::kF64 : DType::kF32);
    return ready && channel_step == 1 ? array.as<A>() + start : nullptr;
  }
  // `rows` has the channels of each pixel `pitch` apart.
  template <class A>
  void read(A* rows, int64_t pitch) const;
  template <class A>
  void write(const A* rows, int64_t pitch) const;
};

// Whether to move the channels of many planes last, so that vectors can run along them. It pays if
// the taps outnumber the cells, and with fewer planes the more taps a point has.
inline bool restacks(const Interpolation& c) {
  const auto narrow_float = [](DType type) { return is_float(type) && type != DType::kF64; };
  return c.inner == 1 && c.planes >= (c.taps() < 8 ? 16 : 8) &&
         c.fan * c.points * c.taps() >= c.cells && narrow_float(c.image.type) &&
         narrow_float(c.values.type);
}

// The images as the kernels read them: (images, planes, cells, inner), from `first_image` on.
struct Source {
  const void* data;
  DType type;
  int64_t first_image, planes, inner;
  bool restacked;

  template <class T>
  const T* plane(const Interpolation& c, int64_t image, int64_t index) const {
    return static_cast<const T*>(data) + ((image - first_image) * planes + index) * c.cells * inner;
  }
};

// The values of a block, in `count` channels from `channel` on of one plane of a `Source`.
inline Tile values_tile(const Interpolation& c, const Span& span, bool restacked, int64_t plane,
                        int64_t channel, int64_t count) {
  if (restacked) return {c.values, span.values_at(c, channel), span.count, count, 1, c.points};
  return {c.values, span.values_at(c, plane) + channel, span.count, count, c.inner, 1};
}

// Calls `worker` on some threads, for runs of blocks [begin, end) that cover the call. Images that
// are restacked go a few at a time.
using BlockWorker = std::function<void(const Source&, int64_t begin, int64_t end)>;
void for_blocks(Device device, const Interpolation& c, const BlockWorker& worker);

// Calls f(span) for such a run, and prefetches for it.
template <class F>
void for_spans(const Interpolation& c, const Source& source, int64_t begin, int64_t end, F f) {
  Span span(c, begin);
  const int64_t bytes = c.cells * source.inner * (source.restacked ? 4 : c.image.item_size);
  const int64_t first = (span.image - source.first_image) * source.planes * bytes;
  ImageStream stream(c, static_cast<const char*>(source.data) + first, source.planes, bytes, begin,
                     end);
  for (int64_t block = begin; block < end; ++block, span.advance(c)) {
    prefetch_points(c, span, c.guide);
    prefetch_values(c, span, 0, c.planes);
    stream.advance();
    f(span);
  }
}

// Calls f(lanes), an integral constant, for the longest vector of A that `width` channels fill.
template <class A, class F>
JAXOPS_INLINE void with_lanes(int64_t width, F&& f) {
  if (width >= kLanes<A>) return f(std::integral_constant<int, kLanes<A>>{});
  if constexpr (kLanes<A> > 8) {
    if (width >= 8) return f(std::integral_constant<int, 8>{});
  }
  if constexpr (kLanes<A> > 4) {
    if (width >= 4) return f(std::integral_constant<int, 4>{});
  }
  f(std::integral_constant<int, 1>{});
}

// Covers [0, count) with calls f(i, lanes), for whole vectors of A and then for elements.
template <class A, class F>
JAXOPS_INLINE void for_pieces(int64_t count, F&& f) {
  int64_t i = 0;
  for (; i + kLanes<A> <= count; i += kLanes<A>) f(i, std::integral_constant<int, kLanes<A>>{});
  for (; i < count; ++i) f(i, std::integral_constant<int, 1>{});
}

// Calls f(T{}) for the element type of an array that is summed in A.
template <class A, class F>
void with_element(DType type, F&& f) {
  with_number(type, [&]<class T>(T element) {
    if constexpr (std::is_same_v<SumOf<T>, A>) f(element);
  });
}

}  // namespace jaxops::cpu
