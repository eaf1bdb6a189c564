// A depthwise convolution under a sparse mask, which has no matrix product. A task takes the active
// pixels one by one, with vectors along the channels, and reads their windows in place.
#include "cpu/conv/bands.h"
#include "cpu/conv/strategies.h"
#include "cpu/conv/windows.h"
#include "cpu/simd/sums.h"

namespace jaxops::cpu::conv {
namespace {

constexpr int kMostVectors = 8;
// A sparse mask defeats the hardware's prefetching, so the last taps of a later window are asked
// for.
constexpr int kPrefetchBytes = 2048, kPrefetchTaps = 3;

// Covers [0, count) once, with calls f(i, lanes) for vectors of N lanes and then narrower ones.
template <int N, class F>
JAXOPS_INLINE void for_pieces(int64_t count, F&& f, int64_t i = 0) {
  for (; i + N <= count; i += N) f(i, std::integral_constant<int, N>{});
  if constexpr (N > 1) {
    if (i < count) for_pieces<(N > 4 ? 4 : 1)>(count, f, i);
  }
}

// Covers the channels with calls f(first, vectors, lanes), whose last two are integral constants.
template <class A, int Vectors = kMostVectors, class F>
JAXOPS_INLINE void for_channels(int64_t channels, F&& f, int64_t c = 0) {
  constexpr int N = kLanes<A>;
  if constexpr (Vectors == 2) {
    const auto one = [&](int64_t i, auto lanes)
                         JAXOPS_LAMBDA { f(i, std::integral_constant<int, 1>{}, lanes); };
    for_pieces<N>(channels, one, c);
  } else {
    for (; c + Vectors * N <= channels; c += Vectors * N) {
      f(c, std::integral_constant<int, Vectors>{}, std::integral_constant<int, N>{});
    }
    if (c < channels) for_channels<A, Vectors / 2>(channels, f, c);
  }
}

// Calls f(y, taps) for each pixel. A tap that the band does not hold points at `outside`.
template <class A, class F>
JAXOPS_INLINE void for_windows(const Windows& windows, const Band<A> band, A* outside, F&& f) {
  const int64_t count = windows.runs(), channels = band.slab.in.size();
  const Scratch<A*> table(count);
  A** const taps = table.data();
  const int64_t ahead = ceil_div<int64_t>(kPrefetchBytes, channels * sizeof(A));
  const Scratch<A*> corners(band.pixels.size());
  windows.for_corners(band.x, band.pixels, [&](size_t i, A* at) JAXOPS_LAMBDA { corners[i] = at; });
  for (size_t i = 0; i < band.pixels.size(); ++i) {
    const Pixel& p = band.pixels[i];
    A* const corner = corners[i];
    if (i + ahead < band.pixels.size())
      windows.prefetch(band.x, (&p)[ahead], kPrefetchTaps, channels);
    for (int64_t t = 0; t < count && corner; ++t)
      taps[t] = corner + windows.offset(t) * band.x.step;
    for (int64_t t = 0; t < count && !corner; ++t) {
      A* const at = windows.held(band.x, p, t).second;
      taps[t] = at ? at : outside;
    }
    f(band.y.at(p.index), taps);
  }
}

// For each of `count` taps, adds g * factor(tap) to target(tap), channel by channel.
template <class A, class Factor, class Target>
JAXOPS_INLINE void spread(const A* g, int64_t channels, int count, Factor&& factor,
                          Target&& target) {
  for_channels<A>(channels, [&](int64_t c, auto vectors, auto lanes) JAXOPS_LAMBDA {
    Vec<A, lanes> values[vectors];
    unroll<vectors>([&](auto v) JAXOPS_LAMBDA { values[v] = load<lanes>(g + c + v * lanes); });
    for (int64_t t = 0; t < count; ++t) {
      const A* from = factor(t) + c;
      A* to = target(t) + c;
      unroll<vectors>([&](auto v) JAXOPS_LAMBDA {
        store(to + v * lanes,
              load<lanes>(to + v * lanes) + values[v] * load<lanes>(from + v * lanes));
      });
    }
  });
}

template <class A>
void forward(const Windows& windows, const Band<A>& band, const A* weights, const A* bias) {
  const int64_t channels = band.slab.in.size(), count = windows.runs();
  std::vector<A> zeros(channels);
  for_windows(windows, band, zeros.data(), [&](A* y, A* const* taps) JAXOPS_LAMBDA {
    for_channels<A>(channels, [&](int64_t c, auto vectors, auto lanes) JAXOPS_LAMBDA {
      for (int64_t first = 0; first < count; first += kLongestFloatSum) {
        Vec<A, lanes> sums[vectors] = {};
        for (int64_t t = first; t < std::min(first + kLongestFloatSum, count); ++t) {
          const A *x = taps[t] + c, *w = weights + t * channels + c;
          unroll<vectors>([&](auto v) JAXOPS_LAMBDA {
            sums[v] += load<lanes>(x + v * lanes) * load<lanes>(w + v * lanes);
          });
        }
        const A* const before = (first ? y : bias) + c;
        unroll<vectors>([&](auto v) JAXOPS_LAMBDA {
          store(y + c + v * lanes, load<lanes>(before + v * lanes) + sums[v]);
        });
      }
    });
  });
}

template <class A>
void input_gradient(const Windows& windows, const Band<A>& band, const A* weights) {
  const int64_t channels = band.slab.in.size();
  std::vector<A> unread(channels);
  for_windows(windows, band, unread.data(), [&](const A* g, A* const* taps) JAXOPS_LAMBDA {
    spread(
        g, channels, windows.runs(), [&](int64_t t) { return weights + t * channels; },
        [&](int64_t t) { return taps[t]; });
  });
}

template <class A>
void kernel_gradient(const Windows& windows, const Band<A>& band, A* sums, int64_t step) {
  const int64_t channels = band.slab.in.size();
  std::vector<A> zeros(channels);
  for_windows(windows, band, zeros.data(), [&](const A* g, A* const* taps) JAXOPS_LAMBDA {
    spread(
        g, channels, windows.runs(), [&](int64_t t) { return taps[t]; },
        [&](int64_t t) { return sums + t * step; });
  });
}

}  // namespace

bool run_depthwise(Device device, Pass pass, const Conv& c, const Mask& mask) {
  const ConvShape& s = c.shape;
  if (!s.depthwise()) return false;
  const Windows windows(s);
  const Slab all[] = {{{0, s.groups}, {0, s.groups}, {0, s.taps()}}};
  with_sums(c, [&]<class A>(A) {
    if (pass == Pass::kKernelGradient) {
      return sweep_kernel_gradient<A>(device, c, mask, all, 1, [&]() -> SumWork<A> {
        return std::bind_front(kernel_gradient<A>, std::cref(windows));
      });
    }
    const Scratch<A> weights = read_weights<A>(c);
    if (pass == Pass::kInputGradient) {
      return sweep_input_gradient<A>(device, c, mask, all, false, [&]() -> Work<A> {
        return [&](const Band<A>& band) { input_gradient(windows, band, weights.data()); };
      });
    }
    const std::vector<A> bias = read_bias<A>(c);
    sweep_forward<A>(device, c, mask, all, [&]() -> Work<A> {
      return [&](const Band<A>& band) { forward(windows, band, weights.data(), bias.data()); };
    });
  });
  return true;
}

}  // namespace jaxops::cpu::conv
