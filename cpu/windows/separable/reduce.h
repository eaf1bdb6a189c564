// For long windows of one channel, as in global pooling: lanes are the taps of one output.
//
// The last vector of a window overlaps the one before.
//
// It is bound by streaming several rows, so more sums in flight and prefetching gain little.
#pragma once

#include "cpu/windows/separable/runs.h"

namespace jaxops::cpu {

template <class Op, class From, class To>
class Reduce : public Pass {
  using A = typename Op::Value;
  static constexpr int L = kLanes<A>, U = kInFlight<Op>;
  static constexpr int kCarried = 16 * kSumBlock * L;  // the taps that are added up in floats

  using Offsets = std::array<int64_t, U>;

 public:
  explicit Reduce(const Op& op) : op_(op) {}

  void prepare(const Line& line) override {
    in_begin_ = line.in_begin;
    windows_.clear();
    for (int32_t o = line.begin; o < line.end; ++o) windows_.push_back(op_.axis.window(o));
  }

  void run(const Port& source, const Port& target, const Lines& lines) const override {
    // Each of the U streams works through its own share of the lines, in order.
    const int64_t share = ceil_div<int64_t>(lines.count, U), last = lines.count - 1;
    const int64_t from_pitch = lines.from, to_pitch = lines.to;
    const Port from = source + -in_begin_, to = target;
    const std::span windows(windows_);
    const Op op = op_;
    for (int64_t i = 0; i < share; ++i) {
      Offsets from_line, to_line;
      JAXOPS_UNROLL for (int u = 0; u < U; ++u) {
        const int64_t line = min(i + u * share, last);
        from_line[u] = line * from_pitch, to_line[u] = line * to_pitch;
      }
      for (int64_t o = 0; const Window w : windows) {
        const Port first = from + w.first, result = to + o++;
        if (w.count >= L) {
          fold<L>(op, w, first, result, from_line, to_line);
        } else {
          fold<1>(op, w, first, result, from_line, to_line);
        }
      }
    }
  }

 private:
  template <int N>
  JAXOPS_INLINE void fold(const Op& op, const Window& w, Port from, Port to,
                          const Offsets from_line, const Offsets to_line) const {
    State<A, N> total[U], state[U];
    unroll<U>([&](int u) JAXOPS_LAMBDA { total[u] = Op::template empty<N>(); });
    auto add = [&]<bool kFirst, bool kPadded>(int32_t t, int32_t repeated) JAXOPS_LAMBDA {
      const auto payload = op.template spread<N>(w, t, repeated);
      unroll<U>([&](int u) JAXOPS_LAMBDA {
        const auto tap = From::template load<N>(from + t, from_line[u]);
        state[u] = kFirst ? start<false>(op, tap, payload)
                          : op.template next<kPadded>(state[u], tap, payload);
      });
    };
    for (int32_t t = 0; t < w.count;) {
      const bool only = t == 0;
      const int32_t left = w.count - t,
                    end = t + (left < (kSumBlock + 1) * N ? left : kSumBlock * N);
      add.template operator()<true, false>(t, 0);
      for (t += N; t <= end - N; t += N) add.template operator()<false, false>(t, 0);
      if (t < end) add.template operator()<false, true>(end - N, t - (end - N));
      t = end;
      unroll<U>([&](int u)
                    JAXOPS_LAMBDA { total[u] = only ? state[u] : Op::merge(total[u], state[u]); });
      if constexpr (Op::kSum && N > 1) {
        if (w.count > kCarried && (t % kCarried == 0 || t == w.count)) [[unlikely]] {
          A sums[U][N];
          unroll<U>([&](int u) JAXOPS_LAMBDA { store(sums[u], total[u].value); });
          totals_.carry(sums[0], U * N, t == w.count);
          unroll<U>([&](int u) JAXOPS_LAMBDA { total[u].value = load<N>(sums[u]); });
        }
      }
    }
    unroll<U>([&](int u) JAXOPS_LAMBDA { To::store(to, to_line[u], merge_lanes(total[u])); });
  }

  template <int N, int kLive = N>
  static JAXOPS_INLINE State<A, 1> merge_lanes(const State<A, N>& s) {
    if constexpr (kLive == 1) {
      return {Vec<A, 1>{s.value[0]}, Vec<TagOf<A>, 1>{s.tag[0]}};
    } else {
      constexpr int M = sizeof s.value > 16 ? N / 2 : N;
      const auto low = shuffle_state<M>(s, s, [](int i) { return i; });
      const auto high = shuffle_state<M>(s, s, [](int i) { return (i + kLive / 2) % N; });
      return merge_lanes<M, kLive / 2>(Op::merge(low, high));
    }
  }

  const Op op_;
  int32_t in_begin_ = 0;
  std::vector<Window> windows_;
  mutable Totals<A> totals_;
};

inline Estimate estimate_reduce(const Situation& s) {
  const Axis& a = s.axis;
  if (!s.packed() || s.width != 1 || a.taps < s.lanes || (s.traits.sum && a.weight_step)) return {};
  return {std::ceil(a.taps / s.lanes) * s.tap + 6 * s.tap + 1};
}

inline constexpr Strategy kReduce{.name = "reduce",
                                  .writes = Access::kNative,
                                  .serves = [](const Traits& t) { return t.reducible; },
                                  .estimate = estimate_reduce};

}  // namespace jaxops::cpu
