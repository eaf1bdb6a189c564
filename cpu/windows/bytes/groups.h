// The general pass over bytes: lanes are neighbouring elements that share their taps, as in `Runs`.
#pragma once

#include <span>

#include "cpu/windows/bytes/arithmetic.h"
#include "cpu/windows/separable/strategy.h"

namespace jaxops::cpu {

// Appends the weights of a window, in whole groups, which start at tap `first`. Taps outside the
// window weigh nothing. The axis has int32 weights, for the arithmetic.
template <class Arithmetic>
void append_groups(const Arithmetic& arithmetic, const Axis& axis, const Window& w, int32_t first,
                   std::vector<typename Arithmetic::Group>& groups) {
  while (first < w.count) {
    int32_t weights[Arithmetic::kTaps];
    for (int32_t& weight : weights) {
      weight = first >= 0 && first < w.count ? axis.weight<int32_t>(w, first) : 0;
      ++first;
    }
    groups.push_back(arithmetic.group(weights));
  }
}

template <class Arithmetic>
class Groups : public Pass {
  using From = typename Arithmetic::From;
  using To = typename Arithmetic::To;
  using Group = typename Arithmetic::Group;
  static constexpr int L = Arithmetic::kCount, K = Arithmetic::kTaps;

 public:
  Groups(const Axis& axis, Arithmetic arithmetic) : axis_(axis), arithmetic_(arithmetic) {}

  void prepare(const Line& line) override {
    length_ = line.width;
    pitch_ = axis_.step * line.in_pitch;
    out_pitch_ = line.out_pitch;
    outputs_.clear();
    weights_.clear();
    for (int32_t o = line.begin; o < line.end; ++o) {
      // The first group makes up its number by repeating the first tap.
      const Window w = axis_.window(o);
      const int32_t groups = std::max(1, ceil_div(w.count, K)), missing = K * groups - w.count;
      const int64_t from = w.count ? (w.first - line.in_begin) * line.in_pitch : 0;
      Output& output = outputs_.emplace_back();
      output.groups = groups;
      for (int t = 0; t < K; ++t) output.first[t] = from + std::max(t - missing, 0) * pitch_;
      append_groups(arithmetic_, axis_, w, -missing, weights_);
    }
    const bool distant = line.in_pitch >= kDistant && axis_.advance > axis_.period;
    advance_ = distant ? std::lround(slope(axis_)) * line.in_pitch : 0;
  }

  void run(const Port& from, const Port& to, const Lines& lines) const override {
    const bool several = length_ % (kMost * L) == 0 || length_ >= 8 * kMost * L;
    const auto kernel = length_ < L ? &Groups::padded
                        : several   ? &Groups::fold<kMost>
                                    : &Groups::fold<1>;
    for (int64_t line = 0; line < lines.count; ++line) {
      (this->*kernel)(from.values<From>() + line * lines.from, to.values<To>() + line * lines.to);
    }
  }

 private:
  static constexpr int64_t kDistant = 1024;
  // The most vectors whose sums fit in half of the registers.
  static constexpr int kMost =
      sizeof(typename Arithmetic::Sums) / kVectorBytes * 4 <= kVectorRegisters ? 2 : 1;

  struct Output {
    int64_t first[K];  // the taps of the first group
    int32_t groups;
  };

  template <int kVectors>
  void fold(const From* from, To* to) const {
    constexpr int N = kVectors * L;
    const Arithmetic arithmetic = arithmetic_;
    const int64_t last = length_ - N, pitch = pitch_, advance = advance_;
    const Group* weights = weights_.data();
    Lookahead ahead = lookahead;
    for (const Output& output : std::span(outputs_)) {
      const Group* const end = weights + output.groups;
      for (int64_t next = 0; next < last + N; next += N) {
        const int64_t i = min(next, last);
        typename Arithmetic::Sums sums[kVectors];
        auto add = [&]<bool kFirst>(const Group& group, auto address) JAXOPS_LAMBDA {
          unroll<kVectors>([&](int v) JAXOPS_LAMBDA {
            const From* taps[K];
            unroll<K>([&](int t) JAXOPS_LAMBDA {
              taps[t] = address(t) + v * L;
              // Distant rows are more streams than the processor follows, so each tap asks for its
              // like in the next window.
              if (sizeof(From) == 1 && N * K > 2 * L && v * L % Lookahead::kLine == 0)
                prefetch(taps[t], advance);
            });
            arithmetic.template add<kFirst>(sums[v], taps, group);
          });
        };
        add.template operator()<true>(
            *weights, [&](int t) JAXOPS_LAMBDA { return from + output.first[t] + i; });
        const From* tap = from + output.first[K - 1] + i;
        for (const Group* group = weights + 1; group != end; ++group, tap += K * pitch) {
          add.template operator()<false>(
              *group, [&](int t) JAXOPS_LAMBDA { return tap + (t + 1) * pitch; });
        }
        JAXOPS_UNROLL for (int v = 0; v < kVectors; ++v) arithmetic.write(to + i + v * L, sums[v]);
        if (ahead.rate) ahead.next_lines<N>();
      }
      weights = end;
      to += out_pitch_;
    }
    lookahead = ahead;
  }

  // For runs of less than a vector.
  void padded(const From* from, To* to) const {
    const Group* group = weights_.data();
    From copies[K][L] = {};
    To result[L];
    for (const Output& output : outputs_) {
      typename Arithmetic::Sums sums = {};
      for (int64_t g = 0; g < output.groups; ++g) {
        const From* taps[K];
        for (int t = 0; t < K; ++t) {
          const int64_t tap =
              g ? output.first[K - 1] + ((g - 1) * K + t + 1) * pitch_ : output.first[t];
          std::copy_n(from + tap, length_, copies[t]);
          taps[t] = copies[t];
        }
        arithmetic_.template add<false>(sums, taps, *group++);
      }
      arithmetic_.write(result, sums);
      std::copy_n(result, length_, to);
      to += out_pitch_;
    }
  }

  const Axis axis_;
  const Arithmetic arithmetic_;
  int64_t length_ = 0, pitch_ = 0, out_pitch_ = 0, advance_ = 0;
  std::vector<Output> outputs_;
  std::vector<Group> weights_;
};

// For one vector of outputs.
inline double groups_cycles(const Situation& s) {
  return ceil_div(s.axis.taps, 2) * (s.first ? 4.0 : 3.0) + 3;
}

inline Estimate estimate_groups(const Situation& s) {
  if (s.width < kVectorBytes) return {ceil_div(s.axis.taps, 2) * 30.0 + 15, 1};
  return {std::ceil(s.width / kVectorBytes) * groups_cycles(s), 1};
}

inline constexpr Strategy kGroups{.name = "groups",
                                  .serves = [](const Traits& t) { return t.bytes; },
                                  .estimate = estimate_groups};

}  // namespace jaxops::cpu
