// The forward pass. A task is a block of points, in all their channels. Vectors run along wide
// channels, a point at a time, and across the points where pixels are narrow. Nearest only copies.
#include "cpu/sampling/fused.h"

namespace jaxops {
namespace cpu {
namespace {

// `width` channels of each point, from pixels `pitch` apart. kTaps is `taps`, or 0 for any number.
// A tap of no weight reads `zeros`, so it passes no NaN. The last vector of N overlaps the others.
template <int kTaps, int N, class T, class A>
void blend_wide(const Block<A>& block, int taps, const T* image, int64_t pitch, const T* zeros,
                int64_t width, A* to, int64_t to_pitch) {
  if (kTaps) taps = kTaps;
  for (int i = 0, count = block.count; i < count; ++i, to += to_pitch) {
    const T* pixel[kTaps ? kTaps : kMostTaps];
    A weight[kTaps ? kTaps : kMostTaps];
    const auto each_tap = [&](auto f) JAXOPS_LAMBDA {
      if constexpr (kTaps > 0) unroll<kTaps>(f);
      for (int t = kTaps; t < taps; ++t) f(t);
    };
    each_tap([&](int t) JAXOPS_LAMBDA {
      weight[t] = block.weight[t][i];
      pixel[t] = is_weighted(block.weight[t] + i) ? image + block.offset[t][i] * pitch : zeros;
    });
    for (int64_t next = 0; next < width; next += N) {
      const int64_t j = min(next, width - N);
      Vec<A, N> sum = {};
      each_tap([&](int t) JAXOPS_LAMBDA { sum += weight[t] * load_as<A, N>(pixel[t] + j); });
      store(to + j, sum);
    }
  }
}

template <class A>
void add_fill(const Block<A>& block, const A* fill, int64_t width, A* to, int64_t pitch) {
  for (int i = 0; i < block.count; ++i, to += pitch) {
    const A weight = block.fill_weight[i];
    if (weight == 0) continue;
    for_pieces<A>(width, [&](int64_t j, auto lanes) JAXOPS_LAMBDA {
      store(to + j, load<lanes>(to + j) + weight * load<lanes>(fill + j));
    });
  }
}

template <class T, class A>
void wide_block(const Interpolate& c, const Source& source, const Span& span, const Block<A>& block,
                const A* fill, const void* zeros) {
  alignas(64) A sums[kBlock * kTileChannels];
  for (int64_t plane = 0; plane < source.planes; ++plane) {
    for (int64_t first = 0, width; first < source.inner; first += width) {
      Tile tile = values_tile(c, span, source.restacked, plane, first, source.inner - first);
      A* const in_place = tile.in_place<A>();
      width = tile.channels = in_place ? tile.channels : min<int64_t>(tile.channels, kTileChannels);
      A* const to = in_place ? in_place : sums;
      with_lanes<A>(width, [&](auto lanes) {
        auto blend = blend_wide<0, lanes, T, A>;
        if constexpr (std::is_same_v<T, A> || (std::is_same_v<T, BF16> && lanes == kLanes<A>)) {
          if (c.taps() == 4) blend = blend_wide<4, lanes, T, A>;
        }
        if constexpr (std::is_same_v<T, float> && lanes > 1) {
          if (c.taps() == 8) blend = blend_wide<8, lanes, T, A>;
        }
        blend(block, c.taps(), source.plane<T>(c, span.image, plane) + first, source.inner,
              static_cast<const T*>(zeros), width, to, width);
      });
      if (c.filled) add_fill(block, fill + plane * source.inner + first, width, to, width);
      if (!in_place) tile.write(sums, width);
    }
  }
}

// Adds one channel of the runs to `sums`, or starts them. A run has kTaps taps, from `tap` on.
template <int kTaps, class T>
void blend_narrow(const Block<float>& block, const Runs& runs, int tap, int inner, Rows sums) {
  for (int channel = 0; channel < inner; ++channel) {
    const auto left = runs.elements<T>(channel);
    const auto right = runs.elements<T>(channel + (kTaps - 1) * inner);
    const auto add = [&](Vec<float> sum, int t, int i, Vec<float> value) JAXOPS_LAMBDA {
      const Vec<float> weight = load(block.weight[t] + i);
      return std::is_integral_v<T> ? sum + weight * value : add_weighted(sum, weight, value);
    };
    for (int i = 0, count = block.count; i < count; i += kLanes<float>) {
      Vec<float> sum = add(tap ? load(sums[channel] + i) : Vec<float>{}, tap, i, left(i));
      if constexpr (kTaps == 2) sum = add(sum, tap + 1, i, right(i));
      store(sums[channel] + i, sum);
    }
  }
}

template <class T>
void narrow_block(const Interpolate& c, const Span& span, const Block<float>& block,
                  const float* fill) {
  const int run = taps_per_run(c), inner = c.inner;
  Runs runs;
  alignas(64) float sums[kMostNarrow][kBlock];
  const FusedBlend fused = fused_blend(c);
  for (int64_t plane = 0; plane < c.planes; ++plane) {
    const int64_t index = span.image * c.planes + plane;
    const int bytes = run * inner * sizeof(T);
    if (fused && loads_fit(c, index, block.offset, c.taps(), span.count,
                           c.lookup.taps * inner * sizeof(T))) {
      T* const to = c.values.as<T>() + span.values_at(c, plane);
      const bool whole = span.count == span.padded();
      fused(c, block, c.image.as<T>() + index * c.cells * inner, fill + plane * inner,
            whole ? static_cast<void*>(to) : sums);
      if (!whole) std::memcpy(to, sums, span.count * inner * sizeof(T));
      continue;
    }
    for (int tap = 0; tap < c.taps(); tap += run) {
      runs.gather(c, index, block.offset[tap], span.count, bytes);
      (run == 2 ? blend_narrow<2, T> : blend_narrow<1, T>)(block, runs, tap, inner, sums);
    }
    for (int channel = 0; c.filled && channel < inner; ++channel) {
      const auto value = splat<Vec<float>>(fill[plane * inner + channel]);
      for (int i = 0; i < span.count; i += kLanes<float>) {
        float* const sum = sums[channel] + i;
        store(sum, add_weighted(load(sum), load(block.fill_weight + i), value));
      }
    }
    write_rows(c, span, plane, sums);
  }
}

template <class A>
void interpolate(Device device, const Interpolate& c) {
  const std::vector<A> fill = fill_of_channels<A>(c), zeros(c.channels());
  const bool narrow = is_narrow(c);
  for_blocks(device, c, [&](const Source& source, int64_t begin, int64_t end) {
    Block<A> block;
    for_spans(c, source, begin, end, [&](const Span& span) {
      block.find(c, span, narrow ? c.inner * c.image.item_size : 1);
      with_element<A>(source.type, [&]<class T>(T) {
        if constexpr (kSpecialised && sizeof(A) == 4) {
          if (narrow) return narrow_block<T>(c, span, block, fill.data());
        }
        wide_block<T>(c, source, span, block, fill.data(), zeros.data());
      });
    });
  });
}

// Pixels have kBytes, or if that is 0, `bytes`.
template <int kBytes>
void copy_pixels(const Block<float>& block, const char* image, const char* fill, int64_t bytes,
                 char* to) {
  if (kBytes) bytes = kBytes;
  for (int i = 0, count = block.count; i < count; ++i) {
    const char* const choices[] = {fill, image + block.offset[0][i] * bytes};
    std::memcpy(to + i * bytes, choices[is_weighted(block.weight[0] + i)], bytes);
  }
}

void nearest(Device device, const Interpolate& c) {
  const int64_t item = c.image.item_size, bytes = c.inner * item;
  std::vector<char> fill(c.channels() * item);
  for (int64_t i = 0; c.filled && i < c.channels(); ++i) {
    std::memcpy(&fill[i * item], c.fill.as<char>() + i * c.fill_step * item, item);
  }
  auto copy = copy_pixels<0>;
  [&]<int... kBytes>(std::integer_sequence<int, kBytes...>) {
    ((copy = bytes == kBytes ? copy_pixels<kBytes> : copy), ...);
  }(std::integer_sequence<int, 1, 2, 3, 4, 6, 8, 12, 16>{});
  const Source source{c.image.data, c.image.type, 0, c.planes, c.inner, false};
  const int64_t cost = c.lists() * c.points * kCostOfPoint + 2 * c.values.bytes();
  parallel(device, c.lists() * c.parts(), cost, [&](Tasks& tasks) {
    Block<float> block;
    const auto use = [&](const Span& span) {
      block.find(c, span, 1);
      for (int64_t plane = 0; plane < c.planes; ++plane) {
        copy(block, c.image.as<char>() + (span.image * c.planes + plane) * c.cells * bytes,
             &fill[plane * bytes], bytes, c.values.as<char>() + span.values_at(c, plane) * item);
      }
    };
    for (int64_t begin, end; tasks.claim(begin, end);) for_spans(c, source, begin, end, use);
  });
}

}  // namespace
}  // namespace cpu

void launch(Device device, const Interpolate& c) {
  cpu::prepare_result(c.values);
  if (c.lookup.taps == 1) return cpu::nearest(device, c);
  cpu::with_sum_type(c, [&]<class A>(A) { cpu::interpolate<A>(device, c); });
}

}  // namespace jaxops
