// For sums of many taps over wide runs, whose windows overlap, as in antialiasing: two outputs at
// a time, which load the taps that they share once.
#pragma once

#include "cpu/windows/separable/runs.h"

namespace jaxops::cpu {

template <class Op, class From, class To>
class Twins : public Pass {
  using A = typename Op::Value;
  static constexpr int L = kLanes<A>, U = 4;
  static constexpr int kAhead = 512;  // bytes: the taps are more streams than the processor follows

 public:
  explicit Twins(const Op& op) : op_(op), unsuited_(op) {}

  void prepare(const Line& line) override {
    length_ = line.width;
    if (length_ < U * L) return unsuited_.prepare(line);
    twins_.clear();
    taps_.clear();
    for (int32_t o = line.begin; o < line.end; o += 2) {
      const int32_t next = min(o + 1, line.end - 1);
      const Window w[] = {op_.axis.window(o), op_.axis.window(next)};
      Twin twin{{(o - line.begin) * line.out_pitch, (next - line.begin) * line.out_pitch}, {}};
      auto weight = [&](int which, int32_t input) {
        const int32_t t = input - w[which].first;
        return t >= 0 && t < w[which].count ? op_.payload(w[which], t) : 0;
      };
      for (int part = 0; part < 3; ++part) {
        const Window& own = w[part / 2];
        for (int32_t input = own.first; input < own.first + own.count; ++input) {
          const A a = weight(0, input), b = weight(1, input);
          if ((a != 0) != (part < 2) || (b != 0) != (part > 0)) continue;
          taps_.push_back({(input - line.in_begin) * line.in_pitch, {a, b}});
        }
        twin.ends[part] = taps_.size();
      }
      twins_.push_back(twin);
    }
  }

  void run(const Port& source, const Port& target, const Lines& lines) const override {
    if (length_ < U * L) return unsuited_.run(source, target, lines);
    Port from = source, to = target;
    const int64_t last = length_ - U * L, count = lines.count;
    const Tap* const taps = taps_.data();
    Lookahead ahead = lookahead;
    for (int64_t line = 0; line < count; ++line) {
      const Tap* begin = taps;
      for (const Twin twin : twins_) {
        for (int64_t next = 0; next < last + U * L; next += U * L) {
          const Port in = from + min(next, last), out = to + min(next, last);
          Vec<A> sums[2][U] = {};
          const Tap* tap = begin;
          unroll<3>([&](auto part) JAXOPS_LAMBDA {
            for (const Tap* const end = taps + twin.ends[part]; tap != end; ++tap) {
              const Port at = in + tap->from;
              JAXOPS_UNROLL for (int byte = 0; byte < U * L * From::kItemSize; byte += 64) {
                prefetch(at.value_array, at.offset * From::kItemSize + kAhead + byte);
              }
              JAXOPS_UNROLL for (int u = 0; u < U; ++u) {
                const Vec<A> value = in_register(From::template load<L>(at, u * L).value);
                if (part < 2) sums[0][u] += value * tap->weights[0];
                if (part > 0) sums[1][u] += value * tap->weights[1];
              }
            }
          });
          JAXOPS_UNROLL for (int i = 0; i < 2 * U; ++i) {
            To::store(out + twin.to[i / U], i % U * L, State<A, L>{sums[i / U][i % U]});
            ahead.next<L>();
          }
        }
        begin = taps + twin.ends[2];
      }
      from.offset += lines.from;
      to.offset += lines.to;
    }
    lookahead = ahead;
  }

 private:
  struct Tap {
    int64_t from;
    A weights[2];
  };
  // Its taps are those of the first output alone, then of both, then of the second alone.
  struct Twin {
    int64_t to[2];
    int32_t ends[3];
  };

  const Op op_;
  int64_t length_ = 0;
  std::vector<Twin> twins_;
  std::vector<Tap> taps_;
  Runs<Op, From, To> unsuited_;
};

// It counts as cheap as `Runs`, and wins by its place in the table.
inline Estimate estimate_twins(const Situation& s) {
  constexpr int kFewestTaps = 11, kShortestRun = 32;  // vectors, which repay the table
  const Axis& a = s.axis;
  if (a.taps < kFewestTaps || a.taps > kMostTableTaps || a.step != 1 || a.m <= 1 || slope(a) <= 1 ||
      a.taps < 1.5 * slope(a) || s.width < kShortestRun * s.lanes)
    return {};
  // The last of several passes into 16-bit floats goes to `Runs`, which rounds as it stores.
  if (s.last && !s.first && s.traits.out_access == Access::kRuns) return {};
  return {run_cycles(s, s.width), 1, 2};
}

inline constexpr Strategy kTwins{.name = "twins",
                                 .writes = Access::kNative,
                                 .serves = [](const Traits& t) { return t.common && t.sum; },
                                 .estimate = estimate_twins};

}  // namespace jaxops::cpu
