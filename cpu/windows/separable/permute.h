// For few channels and few taps: lanes are neighbouring outputs, each with a window of its own.
//
// A tap of one vector of outputs reads inputs that lie close together. It loads the few vectors
// that hold them and shuffles each lane into place, by a table that serves every line. Edges need
// no code of their own, and short lines that follow each other count as one.
#pragma once

#include <span>

#include "cpu/windows/separable/runs.h"

namespace jaxops::cpu {

template <class Op>
class PermuteTable {
  using A = typename Op::Value;
  static constexpr int L = kLanes<A>;

 public:
  using Index = std::make_unsigned_t<TagOf<A>>;
  struct Tap {
    Vec<Index> index;  // from the tap's base
    Vec<typename Op::Payload> payload;
  };
  struct Block {
    int32_t to, taps;
  };

  std::vector<Block> blocks;
  std::vector<Tap> taps;
  std::vector<int32_t> bases;
  int sources = 0;  // the vectors that each tap loads, or 0 if the line does not suit

  [[gnu::noinline]] void build(const Op& op, const Line& line) {
    const int32_t in_length = (line.in_count - 1) * line.in_pitch + line.width;
    const int32_t out_length = (line.end - line.begin) * line.width;
    sources = 0;
    if (line.out_pitch != line.width || line.group * out_length < L) return;

    struct Lane {
      Window window;
      int32_t from;
    };
    std::vector<Lane> lanes;
    lanes.reserve(line.group * out_length);
    for (int32_t g = 0; g < line.group; ++g) {
      for (int32_t o = line.begin; o < line.end; ++o) {
        const Window w = op.axis.window(o);
        if (Op::kIdempotent && w.count == 0) return;
        const int32_t from = g * in_length + (w.first - line.in_begin) * line.in_pitch;
        for (int32_t c = 0; c < line.width; ++c) lanes.push_back({w, from + c});
      }
    }

    blocks.clear();
    taps.clear();
    bases.clear();
    const int32_t size = lanes.size(), pitch = op.axis.step * line.in_pitch;
    const int32_t vectors = ceil_div(size, L);
    blocks.reserve(vectors), taps.reserve(vectors * op.axis.taps), bases.reserve(taps.capacity());
    int32_t span = 1;
    for (int32_t i = 0; i < size; i += L) {
      Block block{std::min(i, size - L), 1};
      const Lane* lane = &lanes[block.to];
      for (int l = 0; l < L; ++l) block.taps = std::max(block.taps, lane[l].window.count);
      blocks.push_back(block);
      for (int32_t t = 0; t < block.taps; ++t) {
        // A lane whose window has ended reads its last tap again.
        int32_t from[L], low = line.group * in_length - 1, high = 0;
        for (int l = 0; l < L; ++l) {
          const int32_t count = lane[l].window.count;
          from[l] = lane[l].from + std::min(t, count - 1) * pitch;
          if (count) low = std::min(low, from[l]), high = std::max(high, from[l]);
        }
        Tap& tap = taps.emplace_back();
        for (int l = 0; l < L; ++l) {
          const Window& w = lane[l].window;
          tap.index[l] = w.count ? from[l] - low : 0;
          tap.payload[l] = padded_payload(op, w, t);
        }
        bases.push_back(low);
        span = std::max(span, high - low + 1);
      }
    }

    const int32_t loaded = round_up(span, L), last_base = line.group * in_length - loaded;
    if (loaded > 256 || (last_base < 0 && !line.slack)) return;
    sources = loaded / L;
    for (size_t i = 0; i < taps.size(); ++i) {
      const int32_t excess = std::max(0, bases[i] - std::max(0, last_base));
      bases[i] -= excess;
      taps[i].index += Index(excess);
    }
  }
};

template <class Op, class From, class To>
class Permute : public Pass {
  using A = typename Op::Value;
  using Table = PermuteTable<Op>;
  static constexpr int L = kLanes<A>, U = kInFlight<Op>;

 public:
  explicit Permute(const Op& op) : op_(op), unsuited_(op) {}

  void prepare(const Line& line) override {
    group_ = line.group;
    table_.build(op_, line);
    if (!table_.sources) unsuited_.prepare(line);
  }

  void run(const Port& from, const Port& to, const Lines& lines) const override {
    if (!table_.sources) return unsuited_.run(from, to, lines);
    auto many = &Permute::fold<U, 0>;
    if constexpr (kCommon<Op>) {
      if (table_.sources == 1) many = &Permute::fold<U, 1>;
      if (table_.sources == 2) many = &Permute::fold<U, 2>;
    }
    (this->*(lines.count >= U * group_ ? many : &Permute::fold<1, 0>))(from, to, lines);
  }

 private:
  // Folds R groups of lines at a time. The last ones may repeat lines of those before.
  // Each tap loads K vectors, or as many as the table says if K is 0.
  template <int R, int K>
  void fold(const Port from, const Port to, const Lines lines) const {
    const Op op = op_;
    const int count = K ? K : table_.sources;
    const int64_t together = R * group_, from_group = group_ * lines.from,
                  to_group = group_ * lines.to;
    const std::span blocks(table_.blocks);
    Lookahead ahead = lookahead;
    for (int64_t next = 0; next < lines.count; next += together) {
      const int64_t line = min(next, lines.count - together);
      const Port in = from + line * lines.from, out = to + line * lines.to;
      const typename Table::Tap* tap = table_.taps.data();
      const int32_t* base = table_.bases.data();
      State<A, L> state[R];
      auto add = [&]<bool kFirst>() JAXOPS_LAMBDA {
        const auto index = tap->index;
        auto source = [&](int r, int k) JAXOPS_LAMBDA {
          const auto loaded = From::template load<L>(in + (*base + k * L), r * from_group);
          return State<A, L>{permute(loaded.value, index), permute(loaded.tag, index)};
        };
        State<A, L> taps[R];
        unroll<R>([&](int r) JAXOPS_LAMBDA { taps[r] = source(r, 0); });
        auto bound = splat<Vec<typename Table::Index>>(L - 1);
        for (int k = 1; k < count; ++k, bound += typename Table::Index{L}) {
          const auto later = index > bound;
          unroll<R>([&](int r) JAXOPS_LAMBDA {
            const State<A, L> other = source(r, k);
            taps[r] = {later ? other.value : taps[r].value, later ? other.tag : taps[r].tag};
          });
        }
        unroll<R>([&](int r) JAXOPS_LAMBDA {
          state[r] = kFirst ? start<true>(op, taps[r], tap->payload)
                            : op.template next<true>(state[r], taps[r], tap->payload);
        });
        ++tap, ++base;
      };
      for (const typename Table::Block block : blocks) {
        add.template operator()<true>();
        for (int32_t t = 1; t < block.taps; ++t) add.template operator()<false>();
        unroll<R>([&](int r) JAXOPS_LAMBDA {
          To::store(out + block.to, r * to_group, state[r]);
          ahead.next<L>();
        });
      }
    }
    lookahead = ahead;
  }

  const Op op_;
  Table table_;
  int32_t group_ = 1;
  Runs<Op, From, To> unsuited_;
};

inline Estimate estimate_permute(const Situation& s) {
  const Axis& a = s.axis;
  const double span = (std::ceil((s.lanes - 1) / s.width) * slope(a) + 1) * s.width;
  const double sources =
      std::ceil(std::min(span, std::max(1.0, slope(a)) * (s.lanes + s.width - 1)) / s.lanes);
  if (s.width >= s.lanes || a.taps > kMostTableTaps || sources * s.lanes > 256) return {};
  // AVX2 has no instruction that permutes narrow lanes.
  const double shuffle = (s.traits.value_size < 4 && kVectorBytes == 32 ? 3 : 1.3) *
                         (s.untagged(Access::kAll) ? 1 : 2);
  return {s.width / s.lanes * (a.taps * (sources * shuffle + s.tap / 2) + 1)};
}

inline constexpr Strategy kPermute{
    .name = "permute",
    .reads = Access::kAll,
    .writes = Access::kAll,
    .joins = true,
    .serves = [](const Traits& t) { return kFastPermute && !t.bytes; },
    .estimate = estimate_permute};

}  // namespace jaxops::cpu
