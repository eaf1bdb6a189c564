// For one channel at a stride of 2 or 4, as in most pooling of NCHW: lanes are neighbouring
// outputs.
//
// Constant shuffles split the inputs into their phases, and need no table. They stay within 16-byte
// blocks, which is cheap, and one more shuffle puts the result in order. `Runs` does the edges.
#pragma once

#include "cpu/windows/separable/runs.h"

namespace jaxops::cpu {

// The windows for which there are kernels.
constexpr bool is_strided(int32_t stride, int32_t taps) {
  return (stride == 2 || stride == 4) && taps >= stride && taps <= 4;
}

template <class Op, class From, class To>
class Strided : public Pass {
  using A = typename Op::Value;
  static constexpr int L = kLanes<A>, kBlock = kBlockLanes<A>;

 public:
  explicit Strided(const Op& op) : op_(op), edges_(op) {}

  void prepare(const Line& line) override {
    // The middle is the longest stretch round the centre whose windows are all alike.
    const int32_t centre = line.begin + (line.end - line.begin) / 2, stride = op_.axis.advance;
    const Window window = op_.axis.window(centre);
    auto alike = [&](int32_t o) {
      return is_shifted(op_, window, op_.axis.window(o), (o - centre) * stride);
    };
    int32_t begin = centre, end = centre;
    taps_ = window.count;
    if (is_strided(stride, taps_) && skips_nothing(op_, window)) {
      while (begin > line.begin && alike(begin - 1)) --begin;
      while (end < line.end && alike(end)) ++end;
      for (int t = 0; t < taps_; ++t) payloads_[t] = op_.payload(window, t);
    }
    const int32_t outputs = line.end - line.begin;
    const int32_t lines = line.in_count == stride * outputs ? line.group : 1;
    if (begin == end || end - begin + (lines - 1) * outputs < L) begin = end = centre;
    from_ = window.first + (begin - centre) * stride - line.in_begin;
    to_ = begin - line.begin;
    length_ = end - begin;
    outputs_ = outputs;
    edges_.prepare_around(line, begin, end);
  }

  void run(const Port& from, const Port& to, const Lines& lines) const override {
    if (length_) {
      const auto kernel = op_.axis.advance == 4 ? &Strided::fold<4, 4>
                          : taps_ == 4          ? &Strided::fold<2, 4>
                          : taps_ == 3          ? &Strided::fold<2, 3>
                                                : &Strided::fold<2, 2>;
      const Middle middle = join(length_, lines, outputs_, op_.axis.advance);
      (this->*kernel)(from + from_, to + to_, middle.length, middle.lines);
    }
    edges_.run(from, to, lines);
  }

 private:
  template <int S, int kTaps>
  void fold(Port from, Port to, int64_t length, const Lines lines) const {
    const Op op = op_;
    const Payloads<Op, kTaps> payloads(payloads_);
    Lookahead ahead = lookahead;
    for (int64_t line = 0; line < lines.count; ++line) {
      write_run<A, To>(to, length, length >= 8 * L, [&](int64_t i) JAXOPS_LAMBDA {
        ahead.next<L>();
        State<A, L> taps[kTaps];
        unroll<kTaps>([&](auto t) JAXOPS_LAMBDA {
          // A later tap is the last phase of a later load, so nothing past the window is read.
          constexpr int kPhase = std::min<int>(t, S - 1);
          taps[t] = phase<S, kPhase>(from + (i * S + t - kPhase));
        });
        const auto state = fold_taps(op, payloads, [&](int t) JAXOPS_LAMBDA { return taps[t]; });
        return shuffle_state<L>(state, state, [](int output) {
          constexpr int kShare = std::max(1, kBlock / S);
          if (kBlock < S) return output;
          return output % (L / S) / kShare * kBlock + output / (L / S) * kShare + output % kShare;
        });
      });
      from.offset += lines.from;
      to.offset += lines.to;
    }
    lookahead = ahead;
  }

  // Every S-th element from P on, of S vectors. Each block of the result takes an equal share from
  // the same block of each vector, or where blocks are too short for that, the result is in order.
  template <int S, int P, int kStride = S>
  static JAXOPS_INLINE State<A, L> phase(Port from) {
    if constexpr (S == 1) {
      return From::template load<L>(from, 0);
    } else {
      const auto a = phase<S / 2, P % (S / 2), kStride>(from);
      const auto b = phase<S / 2, P % (S / 2), kStride>(from + S / 2 * L);
      return shuffle_state<L>(a, b, [](int i) {
        if (kBlock < kStride) return 2 * i + P / (S / 2);
        return i / (kBlock / 2) % 2 * L + i / kBlock * kBlock + i % (kBlock / 2) * 2 + P / (S / 2);
      });
    }
  }

  const Op op_;
  int32_t taps_ = 0;
  typename Op::Payload payloads_[kUnrolledTaps] = {};
  int64_t from_ = 0, to_ = 0, length_ = 0, outputs_ = 0;
  Runs<Op, From, To> edges_;
};

inline Estimate estimate_strided(const Situation& s) {
  const Axis& a = s.axis;
  if (!s.packed() || s.width != 1 || s.traits.positional || a.period != 1 ||
      !is_strided(a.advance, a.taps))
    return {};
  const double edges = a.low < 0 ? 1 + (a.taps > 3) : 0, middle = a.m - edges;
  const bool joined = a.n == int64_t{a.advance} * a.m;
  if (middle < (joined ? 1 : s.lanes)) return {};
  const double vectors = joined ? a.m / s.lanes : std::ceil(middle / s.lanes);
  return {(vectors * (a.taps * (s.tap + 0.3) + 1) + edges * edge_cycles(s) + !joined) / a.m};
}

inline constexpr Strategy kStrided{
    .name = "strided",
    .reads = Access::kAll,
    .writes = Access::kAll,
    .joins = true,
    .serves = [](const Traits& t) { return t.common && t.reducible; },
    .estimate = estimate_strided};

}  // namespace jaxops::cpu
