// For the first pass along rows of uint8 with few channels: lanes are neighbouring outputs.
//
// For each group of taps, each block of a vector loads the bytes that its outputs need, and one
// shuffle sets each output's taps side by side.
#pragma once

#include "cpu/windows/bytes/groups.h"

namespace jaxops::cpu {

// The bytes within which one instruction shuffles.
constexpr int kShuffledBytes = kVectorBytes == 64 ? 64 : kBlockLanes<uint8_t>;

template <class Arithmetic>
  requires(std::same_as<Arithmetic, CoarseBytes<int16_t>> || Arithmetic::kTaps == 4)
class ByteShuffle : public Pass {
  using To = typename Arithmetic::To;
  using Group = typename Arithmetic::Group;
  static constexpr int kBlock = kShuffledBytes, kBlocks = kVectorBytes / kBlock, U = 4;
  static constexpr int K = Arithmetic::kTaps, kShare = kBlock / K,
                       kParts = std::tuple_size_v<Group>;

 public:
  ByteShuffle(const Axis& axis, Arithmetic arithmetic)
      : axis_(axis), arithmetic_(arithmetic), unsuited_(axis, arithmetic) {}

  void prepare(const Line& line) override {
    steps_.clear();
    taps_.clear();
    const int32_t width = line.width, last_base = line.in_count * width - kBlock;
    length_ = (line.end - line.begin) * width;
    if (last_base < 0) return unsuited_.prepare(line);
    std::vector<Group> groups;
    for (int32_t o = line.begin, channel = 0; o < line.end; groups.clear()) {
      Step step{.groups = 1, .to = {}};
      Lane lanes[kBlocks][kShare] = {};
      int32_t lowest[kBlocks] = {};
      for (int b = 0; b < kBlocks; ++b) {
        step.to[b] = (o - line.begin) * width + channel;
        for (int32_t lane = 0, low = INT32_MAX, high = 0; lane < kShare && o < line.end; ++lane) {
          const Window w = axis_.window(o);
          const int32_t from = (w.first - line.in_begin) * width + channel;
          const int32_t count = ceil_div(w.count, K);
          if (count) {
            low = min(low, from), high = max(high, from);
            if (high + (K - 1) * width - low >= kBlock) break;
            lowest[b] = low;
          }
          if (!channel || !lane) append_groups(arithmetic_, axis_, w, 0, groups);
          lanes[b][lane] = {from, count, int32_t(groups.size()) - count};
          step.groups = max(step.groups, count);
          if (++channel == width) channel = 0, ++o;
        }
      }
      steps_.push_back(step);
      for (int32_t g = 0; g < step.groups; ++g) {
        Taps& taps = taps_.emplace_back();
        for (int b = 0; b < kBlocks; ++b) {
          const int32_t base = taps.bases[b] = min(last_base, lowest[b] + g * K * width);
          for (int at = b * kBlock; const Lane& lane : lanes[b]) {
            if (g < lane.groups)
              set(taps, at, lane.from + g * K * width - base, width, groups[lane.first + g]);
            at += K;
          }
        }
      }
    }
  }

  void run(const Port& from, const Port& to, const Lines& lines) const override {
    if (steps_.empty()) return unsuited_.run(from, to, lines);
    const int64_t count = lines.needed.empty() ? lines.count : lines.needed.size();
    for (int64_t i = 0; i < count; i += U) {
      const uint8_t* in[U];
      To* out[U];
      for (int u = 0; u < U; ++u) {
        const int64_t next = min(i + u, count - 1),
                      line = lines.needed.empty() ? next : lines.needed[next];
        in[u] = from.values<uint8_t>() + line * lines.from;
        out[u] = to.values<To>() + line * lines.to;
      }
      fold(std::to_array(in), std::to_array(out));
    }
  }

 private:
  struct Lane {
    int32_t from, groups, first;  // its first tap, and how many groups it has from which one
  };
  // One vector of outputs.
  struct Step {
    int32_t groups, to[kBlocks];
  };
  struct Taps {
    Vec<uint8_t> index;
    Vec<int8_t> weights[kParts];
    int32_t bases[kBlocks];
  };

  // A tap that only fills its group may lie outside the block, and reads some other byte.
  static JAXOPS_INLINE void set(Taps& taps, int at, int32_t from, int32_t width,
                                const Group& group) {
    uint8_t* const index = reinterpret_cast<uint8_t*>(&taps.index) + at;
    JAXOPS_UNROLL for (int t = 0; t < K; ++t) index[t] = (from + t * width) & (kBlock - 1);
    JAXOPS_UNROLL for (int part = 0; part < kParts; ++part)
        std::memcpy(reinterpret_cast<int8_t*>(&taps.weights[part]) + at, &group[part], K);
  }

  void fold(const std::array<const uint8_t*, U> from, const std::array<To*, U> to) const {
    const Arithmetic arithmetic = arithmetic_;
    const int32_t length = length_;
    const Taps* taps = taps_.data();
    for (const Step& step : std::span(steps_)) {
      typename Arithmetic::Parts sums[U];
      auto add = [&]<bool kFirst>() JAXOPS_LAMBDA {
        const auto index = in_register(taps->index);
        Vec<int8_t> weights[kParts];
        unroll<kParts>([&](int i) JAXOPS_LAMBDA { weights[i] = in_register(taps->weights[i]); });
        JAXOPS_UNROLL for (int u = 0; u < U; ++u) {
          const uint8_t* line = from[u];
          const auto bytes = gather_blocks<kBlocks>(
              [&](int b) JAXOPS_LAMBDA { return load<kBlock>(line + taps->bases[b]); });
          const auto picked = kBlock > 16 ? look_up(bytes, index) : shuffle_blocks(bytes, index);
          arithmetic.template add<kFirst>(sums[u], picked, weights);
        }
        ++taps;
      };
      add.template operator()<true>();
      for (int32_t i = 1; i < step.groups; ++i) add.template operator()<false>();
      Vec<To, kBlocks * kShare> totals[U];
      JAXOPS_UNROLL for (int u = 0; u < U; ++u) totals[u] = arithmetic.total(sums[u]);
      // Each block overwrites the lanes that the one before had no use for.
      const Step at = step;
      if (at.to[kBlocks - 1] + kShare <= length) [[likely]] {
        JAXOPS_UNROLL for (int u = 0; u < U; ++u) {
          unroll<kBlocks>([&](auto b) JAXOPS_LAMBDA {
            store(to[u] + at.to[b], shuffle<kShare>(totals[u], totals[u], [](int i) {
                    return decltype(b)::value * kShare + i;
                  }));
          });
        }
      } else {
        To results[U][kBlocks][kShare];
        JAXOPS_UNROLL for (int u = 0; u < U; ++u) store(results[u][0], totals[u]);
        for (int u = 0; u < U; ++u) {
          for (int b = 0; b < kBlocks; ++b) {
            std::copy_n(results[u][b], min(kShare, length - step.to[b]), to[u] + step.to[b]);
          }
        }
      }
    }
  }

  const Axis axis_;
  const Arithmetic arithmetic_;
  int32_t length_ = 0;
  std::vector<Step> steps_;
  std::vector<Taps> taps_;
  Groups<Arithmetic> unsuited_;
};

inline Estimate estimate_byte_shuffle(const Situation& s) {
  const Axis& a = s.axis;
  const int taps = s.traits.shuffled_taps;
  if (!taps || !s.packed() || !s.first || s.last != (taps == 4) || s.width > 4 ||
      a.n * s.width < kShuffledBytes)
    return {};
  // The outputs whose taps lie in one block.
  const double pixels = std::floor((kShuffledBytes / s.width - taps) / slope(a)) + 1;
  const double share = std::min<double>(kShuffledBytes / taps, s.width * pixels);
  const double vectors = s.width / share * kShuffledBytes / kVectorBytes;
  return {vectors * (ceil_div(a.taps, taps) * 2.2 + 1.5) + 12.0 / a.m};
}

inline constexpr Strategy kByteShuffle{
    .name = "byte shuffle",
    .skips = true,
    .serves = [](const Traits& t) { return kFastPermute && t.bytes; },
    .estimate = estimate_byte_shuffle};

}  // namespace jaxops::cpu
