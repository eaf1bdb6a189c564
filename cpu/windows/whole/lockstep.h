// For few channels and small windows: all the passes at once, in registers, on four planes.
//
// For each block of a `PlaneTable`, the sources in the window's rows are first folded into one set.
// Shuffles then pick each output's taps from that. The four planes share the table and the loops,
// and lie far apart, so that each is a steady stream for the prefetchers.
#pragma once

#include "cpu/runtime.h"
#include "cpu/windows/separable/schedule.h"
#include "cpu/windows/whole/plane_table.h"

namespace jaxops::cpu {

constexpr int kPlanesInStep = 4, kMostSources = 2;

template <class Op, class In, class Out>
class Lockstep {
  using A = typename Op::Value;
  using Table = PlaneTable<Op>;
  static constexpr int L = kLanes<A>, U = kPlanesInStep;
  static constexpr int64_t kTaskElements = 8 << 10, kMostTasks = 256;

 public:
  Lockstep(const Plan& plan, const std::array<Op, 3>& ops, const Table& table, Port in, Port out)
      : plan_(plan), ops_(ops), table_(table), in_(in), out_(out) {}

  // The planes are cut into U equal shares, and a task is some rows of each.
  int64_t tasks() const { return ceil_div(share_ * height_, task_rows_); }

  // A block reads past its row and spills into the outputs that follow it. So the last rows of the
  // array, and of this thread's part of the result, are written a plane at a time, with care.
  void write(int64_t first_task, int64_t end_task, int sources) const {
    const int64_t begin = first_task * task_rows_,
                  end = min(end_task * task_rows_, share_ * height_);
    const int64_t spilled = ceil_div<int64_t>(L, out_row_);
    for (int64_t plane = begin / height_; plane * height_ < end; ++plane) {
      // A share that has run out of planes repeats the last one that has not.
      const int64_t shares = ceil_div(plan_.outer - plane, share_);
      const int64_t planes_left = plan_.outer - plane - (shares - 1) * share_;
      const int64_t in_room = planes_left * in_plane_;
      const int64_t rows_left = min(end - plane * height_, planes_left * height_);
      const int64_t first = std::max<int64_t>(begin - plane * height_, 0);
      const int64_t last = min(rows_left, height_);
      const int64_t roomy = std::clamp(min(rows_left - spilled, rows_within(in_room)), first, last);
      const Port in = in_ + plane * in_plane_, out = out_ + plane * height_ * out_row_;
      const auto from = offsets<U>(shares, share_ * in_plane_);
      const auto to = offsets<U>(shares, share_ * height_ * out_row_);
      sources == 1 ? fold<1>(first, roomy, in, from, out, to, Roomy{})
                   : fold<kMostSources>(first, roomy, in, from, out, to, Roomy{});
      for (int u = 0; roomy < last && u < shares; ++u) {
        fold<kMostSources, 1>(roomy, last, in + from[u], {}, out + to[u], {},
                              Cramped{in_room, rows_left * out_row_});
      }
    }
  }

 private:
  struct Roomy {
    static JAXOPS_INLINE State<A, L> load(const Port& in, int64_t i) {
      return In::template load<L>(in, i);
    }
    static JAXOPS_INLINE void store(const Port& out, int64_t i, const State<A, L>& state) {
      Out::store(out, i, state);
    }
  };

  // Touches no element from the given ones on.
  struct Cramped {
    JAXOPS_INLINE State<A, L> load(const Port& in, int64_t i) const {
      return i + L <= in_room ? Roomy::load(in, i) : load_some(in, i);
    }
    [[gnu::noinline, gnu::cold]] State<A, L> load_some(const Port in, int64_t i) const {
      A values[L] = {};
      TagOf<A> tags[L] = {};
      for (int lane = 0; lane < in_room - i; ++lane) {
        const State<A, 1> one = In::template load<1>(in, i + lane);
        values[lane] = one.value[0], tags[lane] = one.tag[0];
      }
      return {cpu::load(values), cpu::load(tags)};
    }
    JAXOPS_INLINE void store(const Port& out, int64_t i, const State<A, L>& state) const {
      if (i + L <= out_room) return Roomy::store(out, i, state);
      for (int lane = 0; lane < out_room - i; ++lane)
        Out::store(out, i + lane, lane_of(state, lane));
    }

    int64_t in_room, out_room;
  };

  // How many rows of outputs come before the first whose sources may pass `room` elements.
  int64_t rows_within(int64_t room) const {
    const int64_t last_start = room - plan_.axes[2].n * plan_.inner - kMostSources * L;
    if (last_start >= in_plane_) return height_;
    int64_t row = 0;
    while (row < height_ &&
           (table_.rows(row).empty() || table_.rows(row).back().from <= last_start))
      ++row;
    return row;
  }

  template <int kSources, size_t kPlanes, class Access>
  [[gnu::noinline]] void fold(int64_t begin, int64_t end, const Port in,
                              const std::array<int64_t, kPlanes> from, const Port out,
                              const std::array<int64_t, kPlanes> to, const Access access) const {
    const Op down = ops_[1], across = ops_[2];
    const std::span blocks(table_.blocks);
    State<A, L> sources[kPlanes][kSources], state[kPlanes];
    auto add_row = [&]<bool kFirst>(const typename Table::Row& row, int64_t column) JAXOPS_LAMBDA {
      const auto payload = splat<Vec<typename Op::Payload, L>>(row.payload);
      unroll<kPlanes * kSources>([&](int i) JAXOPS_LAMBDA {
        const int u = i / kSources, k = i % kSources;
        const auto loaded = access.load(in + from[u], row.from + column + k * L);
        sources[u][k] = kFirst ? start<false>(down, loaded, payload)
                               : down.template next<false>(sources[u][k], loaded, payload);
      });
    };
    auto add_tap = [&]<bool kFirst>(const typename Table::Tap& tap) JAXOPS_LAMBDA {
      unroll<kPlanes>([&](int u) JAXOPS_LAMBDA {
        const State<A, L> picked = permute_state(sources[u], tap.index);
        if constexpr (kFirst) {
          state[u] = start<true>(across, picked, tap.payload);
        } else if constexpr (Op::kIdempotent) {  // a later column may hold an earlier winner
          state[u] = Op::merge(state[u], across.first(picked, tap.payload));
        } else {
          state[u] = across.template next<true>(state[u], picked, tap.payload);
        }
      });
    };
    for (int64_t y = begin; y < end; ++y) {
      const auto rows = table_.rows(y);
      const int64_t left = y * out_row_;
      const typename Table::Tap* tap = table_.taps.data();
      for (const typename Table::Block& block : blocks) {
        if (rows.empty()) [[unlikely]] {
          unroll<kPlanes>([&](int u) JAXOPS_LAMBDA { state[u] = Op::template empty<L>(); });
        } else {
          add_row.template operator()<true>(rows.front(), block.from);
          for (const auto& row : rows.subspan(1))
            add_row.template operator()<false>(row, block.from);
          const auto* const last = tap + block.taps;
          add_tap.template operator()<true>(*tap);
          while (++tap != last) add_tap.template operator()<false>(*tap);
        }
        const int64_t at = left + block.to;
        unroll<kPlanes>([&](int u) JAXOPS_LAMBDA { access.store(out + to[u], at, state[u]); });
      }
    }
  }

  const Plan& plan_;
  const std::array<Op, 3>& ops_;
  const Table& table_;
  const Port in_, out_;
  const int64_t share_ = ceil_div<int64_t>(plan_.outer, U);
  const int64_t in_plane_ = plan_.in_plane() * plan_.inner;
  const int64_t height_ = plan_.axes[0].m * plan_.axes[1].m,
                out_row_ = plan_.axes[2].m * plan_.inner;
  // Each run of tasks ends in a slow row.
  const int64_t task_rows_ = std::max(ceil_div(kTaskElements, out_row_ + in_plane_ / height_),
                                      ceil_div(share_* height_, kMostTasks));
};

// The sources with which a plan is fastest in lockstep, or 0 if its schedule is faster.
int lockstep_sources(const Plan& plan, const Traits& traits, const Schedule& schedule);

// It has not been timed with vectors of 16 bytes, in which few windows fit.
inline constexpr Strategy kLockstep{.name = "lockstep", .serves = [](const Traits& t) {
                                      return kVectorBytes >= 32 && t.common &&
                                             (t.reducible || t.chooses);
                                    }};

inline constexpr auto try_lockstep = []<class Op, class In, class Out>
  requires Compiled<kLockstep, Op, In, Out>
(Device device, const Plan& plan, const std::array<Op, 3>& ops, const Traits& traits,
 const Schedule& schedule, In, Port in, Out, Port out) -> bool {
  const int sources = lockstep_sources(plan, traits, schedule);
  PlaneTable<Op> table;
  if (!sources || !table.build(ops, plan.inner, sources)) return false;
  const Lockstep<Op, In, Out> lockstep(plan, ops, table, in, out);
  parallel(device, lockstep.tasks(), schedule.cost, [&](Tasks& tasks) {
    for (int64_t begin, end; tasks.claim(begin, end);) lockstep.write(begin, end, sources);
  });
  return true;
};

}  // namespace jaxops::cpu
