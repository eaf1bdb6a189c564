// The general strategy: lanes are neighbouring elements that share their taps.
//
// A run is the channels of one pixel, or a whole row in a vertical pass, or many pixels at a stride
// of 1. Each tap is then a plain load. Runs that are too short to keep several vectors in flight
// take their vectors from several lines.
#pragma once

#include <span>

#include "cpu/simd/sums.h"
#include "cpu/windows/separable/strategy.h"

namespace jaxops::cpu {

// Each of three passes adds this many terms in floats, and then adds such blocks in doubles.
constexpr int kSumBlock = kLongestFloatSum / 3;
constexpr int kUnrolledTaps = 4;
// A sweep takes kStreams taps at a time, where they are kDistant bytes apart.
constexpr int kStreams = 8, kDistant = 1024;
constexpr int kSweptBlock = kStreams * kSumBlock / 2;  // the taps that sweeps add up in floats
constexpr int kStretchBytes = 8 << 10;

struct Run {
  int64_t from, to;
  int64_t length;
  Window window;
  int32_t unrolled;  // the number of taps, if they are few and none is to be skipped, else 0
  char payloads[kUnrolledTaps * 8];  // those of an unrolled run
};

// Runs that are alike, and that one loop serves.
struct Batch {
  int32_t begin, end, unrolled;
  int64_t length;
};

// Puts the runs in batches. Within each `stretch` of them, their order does not matter to the
// cache.
[[gnu::noinline]] inline void make_batches(std::vector<Run>& runs, int64_t stretch,
                                           std::vector<Batch>& batches) {
  for (auto begin = runs.begin(), end = begin; stretch > 2 && begin != runs.end(); begin = end) {
    end += std::min<int64_t>(stretch, runs.end() - begin);
    if (!std::ranges::is_sorted(begin, end, {}, &Run::unrolled) && end - begin > 3)
      std::ranges::stable_sort(begin, end, {}, &Run::unrolled);
  }
  batches.clear();
  for (int32_t i = 0; const Run& run : runs) {
    if (!i || run.unrolled != batches.back().unrolled || run.length != batches.back().length) {
      batches.push_back({i, i, run.unrolled, run.length});
    }
    batches.back().end = ++i;
  }
}

template <class Op>
class RunTable : public Pass {
 public:
  explicit RunTable(const Op& op) : op_(op) {}

  void prepare(const Line& line) override {
    prepare_around(line, line.end, line.end);
    // The middle goes first, so that it can be joined with those of other lines.
    const auto middle = std::ranges::max_element(batches_, {}, &Batch::length);
    const int64_t length = (line.end - line.begin) * line.width, gap = length - middle->length;
    if (middle->end - middle->begin == 1 && middle->length > line.width &&
        gap <= kLanes<typename Op::Value>) {
      std::iter_swap(batches_.begin(), middle);
      joined_ = length;
    }
  }

  // Leaves out the outputs [gap_begin, gap_end).
  void prepare_around(const Line& line, int32_t gap_begin, int32_t gap_end) {
    tap_pitch_ = op_.axis.step * line.in_pitch;
    joined_ = 0;
    runs_.clear();
    runs_.reserve(std::min(line.end - line.begin, 64));
    add(line, line.begin, gap_begin);
    add(line, gap_end, line.end);
    make_batches(runs_, kStretchBytes / (line.width * sizeof(typename Op::Value)), batches_);
  }

 protected:
  std::span<const Run> runs(const Batch& batch) const {
    return {runs_.data() + batch.begin, runs_.data() + batch.end};
  }

  const Op op_;
  int64_t tap_pitch_ = 0;
  int64_t joined_ = 0;  // the pitch of the lines that the first batch may join
  std::vector<Batch> batches_;

 private:
  [[gnu::noinline]] void add(const Line& line, int32_t begin, int32_t end) {
    const bool dense = line.in_pitch == line.width && line.out_pitch == line.width;
    for (int32_t o = begin, next; o < end; o = next) {
      const Window w = op_.axis.window(o);
      next = o + 1;
      while (dense && next < end && is_shifted(op_, w, op_.axis.window(next), next - o)) ++next;
      Run& run = runs_.emplace_back();
      run.from = w.count ? (w.first - line.in_begin) * line.in_pitch : 0;
      run.to = (o - line.begin) * line.out_pitch;
      run.length = (next - o) * line.width;
      run.window = w;
      run.unrolled = w.count <= kUnrolledTaps && skips_nothing(op_, w) ? w.count : 0;
      for (int t = 0; t < run.unrolled; ++t) {
        reinterpret_cast<typename Op::Payload*>(run.payloads)[t] = op_.payload(w, t);
      }
    }
  }

  std::vector<Run> runs_;
};

template <class Op, class From, class To>
class Runs : public RunTable<Op> {
  using A = typename Op::Value;
  using Payload = typename Op::Payload;
  static constexpr int L = kLanes<A>, U = kInFlight<Op>, kFew = std::min(L, std::max(4, L / 4));
  // The vectors in flight along a line. A multiply-add takes the longest.
  static constexpr int kWide = Op::kSum || kVectorRegisters >= 32 ? 8 : 4;

 public:
  using RunTable<Op>::RunTable;

  void run(const Port& from, const Port& to, const Lines& all) const override {
    bool first = true;
    for (const Batch& batch : this->batches_) {
      if (std::exchange(first, false) && this->joined_) {
        const Middle middle = join(batch.length, all, this->joined_, 1);
        const Batch joined{batch.begin, batch.end, batch.unrolled, middle.length};
        (this->*kernel(joined))(joined, from, to, middle.lines);
      } else {
        (this->*kernel(batch))(batch, from, to, all);
      }
    }
  }

 private:
  static constexpr bool kReadsBack = Op::kReducible && std::is_same_v<To, Native<A, Op::kTagged>>;

  auto kernel(const Batch& batch) const {
    if (batch.length < kFew) return &Runs::across_lanes;
    if (batch.length < L) return &Runs::across_lines<kFew>;
    if constexpr (kCommon<Op>) {
      const int taps = batch.length >= kStep<A, To> && !in_order(batch) ? batch.unrolled : 0;
      if (taps == 1) return &Runs::stream<1>;
      if (taps == 2) return &Runs::stream<2>;
      if (taps == 3) return &Runs::stream<3>;
      if (taps == 4) return &Runs::stream<4>;
      if (batch.length <= U / 2 * L) return &Runs::across_lines<L>;
    }
    return &Runs::along_line;
  }

  // Whether the taps lie end to end and are each read once. `along_line` then reads memory nearly
  // in order, which the prefetchers follow, where `stream` would hop from tap to tap.
  bool in_order(const Batch& batch) const {
    const int64_t length = batch.length;
    return length == this->tap_pitch_ && length >= U * L && length <= 2 * kWide * L &&
           batch.unrolled > 1 && slope(this->op_.axis) >= batch.unrolled;
  }

  // Keeps the payloads of a few taps in registers.
  template <int kTaps>
  void stream(const Batch& batch, const Port& source, const Port& target, const Lines& all) const {
    Port from = source, to = target;
    const Lines lines = all;
    const Op op = this->op_;
    const int64_t pitch = this->tap_pitch_, length = batch.length;
    const auto runs = this->runs(batch);
    Lookahead ahead = this->lookahead;
    for (int64_t line = 0; line < lines.count; ++line) {
      for (const Run& run : runs) {
        const Payloads<Op, kTaps> payloads(reinterpret_cast<const Payload*>(run.payloads));
        const Port in = from + run.from, out = to + run.to;
        write_run<A, To>(out, length, true, [&](int64_t i) JAXOPS_LAMBDA {
          ahead.next<L>();
          return fold_taps(op, payloads, [&](int t) JAXOPS_LAMBDA {
            return From::template load<L>(in + t * pitch, i);
          });
        });
      }
      from.offset += lines.from;
      to.offset += lines.to;
    }
    this->lookahead = ahead;
  }

  void along_line(const Batch& batch, const Port& source, const Port& target,
                  const Lines& all) const {
    Port from = source, to = target;
    const Lines lines = all;
    const Op op = this->op_;
    const int64_t pitch = this->tap_pitch_, length = batch.length;
    const int64_t whole = kCommon<Op> ? length / (kWide * L) * (kWide * L) : 0;
    Lookahead ahead = this->lookahead;
    for (int64_t line = 0; line < lines.count; ++line) {
      for (const Run& run : this->runs(batch)) {
        // Many distant taps at once are more streams than the prefetchers follow. Where the partial
        // results can be read back, the run is swept for a few taps at a time.
        const Window w = run.window;
        const bool swept =
            kReadsBack && w.count > kStreams * 3 / 2 && pitch * sizeof(A) >= kDistant;
        const int32_t sweep = swept ? kStreams : w.count;
        const Port in = from + run.from, out = to + run.to;
        // Finding winners takes so many instructions that few loads are in flight. So each tap asks
        // for its like in the next sweep, or for what follows it in a long run.
        const int64_t apart = pitch * From::kItemSize;
        const int64_t further = apart <= 2 * kDistant ? sweep * apart : kDistant;
        auto some = [&]<int kStates>(int32_t begin, int32_t end, auto at) JAXOPS_LAMBDA {
          State<A, L> state[kStates];
          fold(op, w, begin, end, state, [&](int u, int32_t t) JAXOPS_LAMBDA {
            if constexpr (Op::kTagged && From::kAccess == Access::kAll)
              prefetch_after<From>(in + t * pitch, at(u), further);
            return From::template load<L>(in + t * pitch, at(u));
          });
          JAXOPS_UNROLL for (int u = 0; u < kStates; ++u) {
            if constexpr (kReadsBack) {
              if (Op::kSum ? begin % kSweptBlock : begin)
                state[u] = Op::merge(To::template load<L>(out, at(u)), state[u]);
            }
            To::store(out, at(u), state[u]);
            ahead.next<L>();
          }
        };
        for (int32_t t = 0; kCommon<Op> && whole && (t == 0 || t < w.count);
             t += std::max(sweep, 1)) {
          const int32_t end = t + min(sweep, w.count - t);
          for (int64_t i = 0; i < whole; i += kWide * L) {
            some.template operator()<kWide>(t, end, [=](int u) JAXOPS_LAMBDA { return i + u * L; });
          }
          if constexpr (kReadsBack && Op::kSum) {
            if (swept && w.count > kSweptBlock && (end % kSweptBlock == 0 || end == w.count))
              totals_.carry(out.values<A>(), whole, end == w.count);
          }
        }
        for (int64_t i = whole; i < length; i += U * L) {  // these overlap, so they are not swept
          int64_t at[U];
          JAXOPS_UNROLL for (int u = 0; u < U; ++u) at[u] = min(i + u * L, length - L);
          some.template operator()<U>(0, w.count, [&](int u) JAXOPS_LAMBDA { return at[u]; });
        }
      }
      from.offset += lines.from;
      to.offset += lines.to;
    }
    this->lookahead = ahead;
  }

  template <int N>
  void across_lines(const Batch& batch, const Port& source, const Port& target,
                    const Lines& all) const {
    const Op op = this->op_;
    const int64_t pitch = this->tap_pitch_;
    for_lines<U, N>(
        batch, source, target, all,
        [&](const Window& w, Port in, Port out, const auto& from_line, const auto& to_line)
            JAXOPS_LAMBDA {
              State<A, N> state[U];
              fold(op, w, 0, w.count, state, [&](int u, int32_t t) JAXOPS_LAMBDA {
                return From::template load<N>(in + t * pitch, from_line[u]);
              });
              JAXOPS_UNROLL for (int u = 0; u < U; ++u) To::store(out, to_line[u], state[u]);
            });
  }

  // For single elements, such as the edges of rows: each of four lines has a lane.
  void across_lanes(const Batch& batch, const Port& source, const Port& target,
                    const Lines& all) const {
    using Gathered = State<A, std::max<int>(4, 16 / sizeof(A))>;
    using Values = typename Gathered::Values;
    using Tags = typename Gathered::Tags;
    const Op op = this->op_;
    const int64_t pitch = this->tap_pitch_;
    for_lines<4, 1>(batch, source, target, all,
                    [&](const Window& w, Port in, Port out, const auto& from_line,
                        const auto& to_line) JAXOPS_LAMBDA {
                      Gathered state[1];
                      fold(op, w, 0, w.count, state, [&](int, int32_t t) JAXOPS_LAMBDA {
                        auto of = [&](int u) JAXOPS_LAMBDA {
                          return From::template load<1>(in + t * pitch, from_line[u]);
                        };
                        const auto a = of(0), b = of(1), c = of(2), d = of(3);
                        return Gathered{Values{a.value[0], b.value[0], c.value[0], d.value[0]},
                                        Tags{a.tag[0], b.tag[0], c.tag[0], d.tag[0]}};
                      });
                      JAXOPS_UNROLL for (int u = 0; u < 4; ++u) {
                        To::store(out, to_line[u], lane_of(state[0], u));
                      }
                    });
  }

  // Calls f for each N elements of each run, with the offsets of kLines lines.
  template <int kLines, int N, class F>
  JAXOPS_INLINE void for_lines(const Batch batch, Port from, Port to, const Lines lines,
                               F f) const {
    const auto runs = this->runs(batch);
    for (int64_t left = lines.count; left > 0;) {
      const auto from_line = offsets<kLines>(left, lines.from);
      const auto to_line = offsets<kLines>(left, lines.to);
      do {
        for (const Run& run : runs) {
          for (int64_t i = 0; i < batch.length; i += N) {
            const int64_t at = N > 1 ? min(i, batch.length - N) : i;
            f(run.window, from + (run.from + at), to + (run.to + at), from_line, to_line);
          }
        }
        from.offset += kLines * lines.from;
        to.offset += kLines * lines.to;
      } while ((left -= kLines) >= kLines);
    }
  }

  // Folds tap(u, t), for t in [t, end), into each state u.
  template <int kStates, int N, class F>
  static JAXOPS_INLINE void fold(const Op& op, const Window w, int32_t t, int32_t end,
                                 State<A, N> (&state)[kStates], F tap) {
    using Payloads = Vec<Payload, N>;
    JAXOPS_UNROLL for (int u = 0; u < kStates; ++u) state[u] = Op::template empty<N>();
    if constexpr (Op::kIdempotent) {
      if (t < end) [[likely]] {
        const auto payload = splat<Payloads>(op.payload(w, t));
        JAXOPS_UNROLL for (int u = 0; u < kStates; ++u) state[u] = op.first(tap(u, t), payload);
        ++t;
      }
    }
    auto fold_until = [&](int32_t stop) JAXOPS_LAMBDA {
      for (; t < stop; ++t) {
        if constexpr (Op::kSum) {
          if (op.skips(w, t)) [[unlikely]]
            continue;
        }
        const Payload payload = op.payload(w, t);
        JAXOPS_UNROLL for (int u = 0; u < kStates; ++u) {
          state[u] = op.template next<false>(state[u], tap(u, t), splat<Payloads>(payload));
        }
      }
    };
    fold_until(Op::kSum ? t + min(end - t, kSumBlock) : end);
    if constexpr (Op::kSum) {
      if (t < end) [[unlikely]] {
        Total<A, N> total[kStates];
        while (true) {
          JAXOPS_UNROLL for (int u = 0; u < kStates; ++u) {
            total[u].add(std::exchange(state[u].value, Vec<A, N>{}));
          }
          if (t == end) break;
          fold_until(t + min(end - t, kSumBlock));
        }
        JAXOPS_UNROLL for (int u = 0; u < kStates; ++u) state[u].value = total[u].value();
      }
    }
  }

  mutable Totals<A> totals_;  // of a swept run
};

inline double run_cycles(const Situation& s, double length) {
  const double few = std::max(4.0, s.lanes / 4);
  const double step = length >= s.lanes ? s.lanes : length >= few ? few : 1;
  return std::ceil(length / step) * (s.axis.taps * s.tap + 1) + 1.5;
}

// For one output at the edge of a line, which `Runs` does alone.
inline double edge_cycles(const Situation& s) {
  return std::min(run_cycles(s, s.width), s.width * (s.axis.taps * s.tap + 3));
}

inline Estimate estimate_runs(const Situation& s) {
  const Axis& a = s.axis;
  const Estimate apart{run_cycles(s, s.width), s.width > 2 * s.lanes ? 1 : kFewestLines};
  if (s.width >= s.lanes || s.traits.positional || !a.regular || a.advance != 1) return apart;
  // At a stride of 1, all but the edges are one run.
  const int64_t extent = int64_t{a.regular - 1} * a.step;
  const double edges = std::clamp<int64_t>(a.m - (a.n - extent), 0, a.m);
  const bool joined = a.m == a.n && edges * s.width <= s.lanes && edges + 1 < a.m;
  const double middle = joined ? a.m * s.width / s.lanes * (a.taps * s.tap + 0.5)
                               : run_cycles(s, (a.m - edges) * s.width) + 2;
  return {std::min(apart.cycles, (edges * edge_cycles(s) + middle) / a.m)};
}

inline constexpr Strategy kRuns{
    .name = "runs", .serves = [](const Traits& t) { return !t.bytes; }, .estimate = estimate_runs};

}  // namespace jaxops::cpu
