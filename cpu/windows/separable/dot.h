// For weighted sums that shrink 1 to 4 channels: lanes are the taps of one output.
//
// A vector holds as many whole pixels as fit. It is multiplied by weights that are repeated for
// each channel, and at the end the pixels of the sum are added up. The source needs slack.
#pragma once

#include <span>

#include "cpu/windows/separable/strategy.h"

namespace jaxops::cpu {

// The lanes that it sums with: for few taps, one pixel to a vector saves adding up its pixels.
constexpr int dot_lanes(int lanes, int64_t channels, int32_t taps) {
  return lanes > 4 && taps * channels <= (channels < 3 ? 8 : 24) ? 4 : lanes;
}

template <class Op, class From, class To>
class Dot : public Pass {
  using A = typename Op::Value;
  static constexpr int L = kLanes<A>, U = kInFlight<Op>;

 public:
  explicit Dot(const Op& op) : op_(op) {}

  void prepare(const Line& line) override {
    channels_ = line.width;
    lanes_ = dot_lanes(L, channels_, op_.axis.taps);
    const int pixels = lanes_ / channels_;
    outputs_.clear();
    weights_.clear();
    padded_ = false;
    for (int32_t o = line.begin; o < line.end; ++o) {
      const Window w = op_.axis.window(o);
      const int32_t from = w.count ? (w.first - line.in_begin) * channels_ : 0;
      const int32_t vectors = std::max(1, ceil_div(w.count, pixels));
      outputs_.push_back({from, vectors});
      padded_ |= !op_.finite && (vectors * pixels != w.count || !skips_nothing(op_, w));
      weights_.resize(weights_.size() + vectors * lanes_);
      A* vector = &weights_[weights_.size() - vectors * lanes_];
      for (int32_t t = 0; t < w.count; t += pixels, vector += lanes_) {
        for (int p = 0, lane = 0; p < std::min(pixels, w.count - t); ++p) {
          for (int c = 0; c < channels_; ++c) vector[lane++] = op_.payload(w, t + p);
        }
      }
    }
  }

  void run(const Port& from, const Port& to, const Lines& lines) const override {
    constexpr int kFew = std::min(L, 4);
    unroll<kFew>([&](auto i) {
      constexpr int C = i + 1;
      if (channels_ != C) return;
      const auto some = lanes_ == L
                            ? (padded_ ? &Dot::fold<C, L, true> : &Dot::fold<C, L, false>)
                            : (padded_ ? &Dot::fold<C, kFew, true> : &Dot::fold<C, kFew, false>);
      for (int64_t line = 0; line < lines.count; line += U) {
        (this->*some)(from.values<A>() + line * lines.from, to.values<A>() + line * lines.to,
                      {lines.count - line, lines.from, lines.to});
      }
    });
  }

 private:
  template <int C, int N, bool kPadded>
  void fold(const A* from, A* to, const Lines lines) const {
    const auto from_line = offsets<U>(lines.count, lines.from),
               to_line = offsets<U>(lines.count, lines.to);
    const A* weights = weights_.data();
    // With 3 channels, all pixels but the last store a fourth lane, which the next one overwrites.
    auto pixel = [&]<int kStored>(const Output output) JAXOPS_LAMBDA {
      State<A, N> state[U];
      const A* taps = from + output.from;
      auto add = [&]<bool kFirst>() JAXOPS_LAMBDA {
        unroll<U>([&](int u) JAXOPS_LAMBDA {
          state[u] = Op::template next<kPadded, N>(kFirst ? Op::template empty<N>() : state[u],
                                                   load<N>(taps + from_line[u]), load<N>(weights));
        });
        weights += N, taps += N / C * C;
      };
      add.template operator()<true>();
      for (int32_t v = 1; v < output.vectors; ++v) add.template operator()<false>();
      unroll<U>([&](int u) JAXOPS_LAMBDA {
        const auto sum = add_pixels<C, N / C>(state[u].value);
        std::memcpy(to + to_line[u], &sum, kStored * sizeof(A));
      });
      to += C;
    };
    for (const Output output : std::span(outputs_).first(outputs_.size() - 1)) {
      pixel.template operator()<C == 3 ? 4 : C>(output);
    }
    pixel.template operator()<C>(outputs_.back());
  }

  // Adds the first P pixels of v into its first, in ever narrower vectors.
  template <int C, int P, class V>
  static JAXOPS_INLINE auto add_pixels(V v) {
    if constexpr (P == 1) {
      return v;
    } else {
      constexpr int kKept = (P + 1) / 2 * C, kAdded = P / 2 * C;
      constexpr int N = std::min<int>(kLanesOf<V>, std::max(4u, std::bit_ceil(unsigned{kKept})));
      const auto low = shuffle<N>(v, v, [](int i) { return i; });
      const auto high = shuffle<N>(v, V{}, [](int i) {
        return i < kAdded ? i + kKept : i < kKept ? kLanesOf<V> : -1;
      });
      return add_pixels<C, (P + 1) / 2>(low + high);
    }
  }

  struct Output {
    int32_t from, vectors;
  };

  const Op op_;
  int channels_ = 1, lanes_ = L;
  bool padded_ = false;  // whether a weight of zero may meet a NaN
  std::vector<Output> outputs_;
  std::vector<A> weights_;
};

inline Estimate estimate_dot(const Situation& s) {
  const Axis& a = s.axis;
  if (!s.packed() || s.width > 4 || a.taps > kMostTableTaps) return {};
  const int pixels = dot_lanes(s.lanes, s.width, a.taps) / s.width;
  return {ceil_div(a.taps, pixels) * 0.7 + 1 + 0.7 * std::log2(pixels) +
          slope(a) * s.width / s.lanes / 2};
}

inline constexpr Strategy kDot{.name = "dot",
                               .reads = Access::kSlack,
                               .writes = Access::kNative,
                               .serves = [](const Traits& t) { return t.sum; },
                               .estimate = estimate_dot};

}  // namespace jaxops::cpu
