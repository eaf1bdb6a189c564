// For wide channels and windows of up to three taps a side: all the passes at once, in registers.
//
// Such windows share little work, and an intermediate would keep the reads and the writes from
// overlapping.
#pragma once

#include <span>

#include "cpu/runtime.h"
#include "cpu/windows/separable/strategy.h"

namespace jaxops::cpu {

// A window as exactly kTaps taps. A shorter one repeats its last tap, which a maximum ignores, and
// in a sum the copies share its weight. An operation that chooses stops at `count`.
template <class Op, int kTaps>
struct FixedWindow {
  FixedWindow(const Op& op, int32_t output, int64_t pitch) {
    const Window w = op.axis.window(output);
    count = w.count;
    for (int32_t t = 0; t < kTaps && count; ++t) {
      const int32_t tap = min(t, w.count - 1);
      offsets[t] = (w.first + tap * op.axis.step) * pitch;
      payloads[t] = Op::kSum && t && tap < t ? payloads[t - 1] /= 2 : op.payload(w, tap);
    }
  }

  int64_t offsets[kTaps] = {};
  typename Op::Payload payloads[kTaps] = {};
  int32_t count;
};

// kDeep is the taps along the first axis, and kTaps those along the other two.
template <int kDeep, int kTaps, class In, class Out, class Op>
class Direct {
  using A = typename Op::Value;
  static constexpr int L = kLanes<A>;
  static constexpr int64_t kPieceElements = 32 << 10;
  // In bytes. A smaller input tends to be in cache, where prefetching it only costs.
  static constexpr int64_t kAhead = 2 << 10, kCachedBytes = 8 << 20;
  using Column = FixedWindow<Op, kTaps>;

 public:
  [[gnu::noinline]] Direct(const Plan& plan, const std::array<Op, 3>& ops, Port in, Port out)
      : pieces(ceil_div<int64_t>(plan.axes[2].m, ceil_div(kPieceElements, plan.inner))),
        ops_(ops),
        in_(in),
        out_(out),
        inner_(plan.inner),
        large_(plan.outer * plan.in_plane() * inner_ * In::kItemSize > kCachedBytes),
        columns_(plan.axes[2].m) {
    for (int32_t o = 0; o < plan.axes[2].m; ++o) columns_[o] = Column(ops[2], o, inner_);
  }

  // A task is one piece of a row.
  void write(int64_t begin, int64_t end) const {
    const Axis &deep = ops_[0].axis, &down = ops_[1].axis, &across = ops_[2].axis;
    const int64_t line = across.n * inner_, slice = line * down.n,
                  length = ceil_div<int64_t>(across.m, pieces);
    int64_t row = begin / pieces, piece = begin % pieces, plane = row / down.m / deep.m;
    int32_t z = row / down.m % deep.m, y = row % down.m;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = min<int64_t>(piece * length, across.m);
      write_row({ops_[0], z, slice}, {ops_[1], y, line},
                {columns_.data() + first, size_t(min(length, across.m - first))},
                in_ + plane * deep.n * slice, out_ + (row * across.m + first) * inner_);
      if (++piece == pieces) piece = 0, ++row, ++y;
      if (y == down.m) y = 0, ++z;
      if (z == deep.m) z = 0, ++plane;
    }
  }

  const int64_t pieces;

 private:
  JAXOPS_INLINE void write_row(const FixedWindow<Op, kDeep> z, const Column y,
                               std::span<const Column> columns, const Port from, Port to) const {
    const std::array<Op, 3> ops = ops_;
    const int64_t inner = inner_;
    const bool large = large_;
    const Payloads<Op, kDeep> along_z(z.payloads);
    const Payloads<Op, kTaps> along_y(y.payloads);
    for (const Column& column : columns) {
      const Column x = column;
      const Payloads<Op, kTaps> along_x(x.payloads);
      auto tap = [&](int a, int b, int c, int64_t i) JAXOPS_LAMBDA {
        const Port at = from + (z.offsets[a] + y.offsets[b] + x.offsets[c]);
        // Nine taps are so many instructions that few loads are in flight. At a stride of up to 2,
        // no other window has reached the last two rows and columns.
        if (kTaps == 3 && b && c && large) prefetch_after<In>(at, i, kAhead);
        return In::template load<L>(at, i);
      };
      if (!z.count || !y.count || !x.count) [[unlikely]] {
        for (int64_t i = 0; i < inner; i += L)
          Out::store(to, min(i, inner - L), Op::template empty<L>());
      } else if constexpr (Op::kChooses) {
        unroll<kTaps * kTaps>([&](auto shape) JAXOPS_LAMBDA {
          constexpr int kDown = shape / kTaps + 1, kAcross = shape % kTaps + 1;
          if (y.count != kDown || x.count != kAcross) return;
          write_run<A, Out>(to, inner, false, [&](int64_t i) JAXOPS_LAMBDA {
            Vec<A> sums[kAcross] = {};  // of each column, as the passes would make them
            JAXOPS_UNROLL for (int t = 0; t < kDown * kAcross; ++t) {
              const int b = t / kAcross, c = t % kAcross;
              const auto payload = z.payloads[0] + y.payloads[b] + x.payloads[c];
              sums[c] = Op::add_chosen(sums[c], tap(0, b, c, i), payload);
            }
            return State<A, L>{kAcross > 1 ? sums[0] + sums[kAcross - 1] : sums[0]};
          });
        });
      } else {
        write_run<A, Out>(to, inner, false, [&](int64_t i) JAXOPS_LAMBDA {
          // A winner needs the last axis first.
          return fold_taps(ops[0], along_z, [&](int a) JAXOPS_LAMBDA {
            return fold_taps(ops[1], along_y, [&](int b) JAXOPS_LAMBDA {
              return fold_taps(ops[2], along_x,
                               [&](int c) JAXOPS_LAMBDA { return tap(a, b, c, i); });
            });
          });
        });
      }
      to.offset += inner;
    }
  }

  const std::array<Op, 3>& ops_;
  const Port in_, out_;
  const int64_t inner_;
  const bool large_;
  const Scratch<Column> columns_;
};

template <int kDeep, int kTaps, class In, class Out, class Op>
void run_direct(Device device, const Plan& plan, const std::array<Op, 3>& ops, Port in, Port out) {
  const Direct<kDeep, kTaps, In, Out, Op> direct(plan, ops, in, out);
  const int64_t cost = plan.outer * plan.out_plane() * plan.inner * sizeof(typename Op::Value) *
                       (kDeep * kTaps * kTaps + 1);
  parallel(device, plan.outer * plan.axes[0].m * plan.axes[1].m * direct.pieces, cost,
           [&](Tasks& tasks) {
             for (int64_t begin, end; tasks.claim(begin, end);) direct.write(begin, end);
           });
}

inline constexpr Strategy kDirect{.name = "direct",
                                  .serves = [](const Traits& t) { return t.common; }};

inline constexpr auto try_direct = []<class Op, class In, class Out>
  requires Compiled<kDirect, Op, In, Out>
(Device device, const Plan& plan, const std::array<Op, 3>& ops, In, Port in, Out,
 Port out) -> bool {
  // How often each input may be read, if reading it means converting it.
  constexpr double kMostConversions = 4.5;
  const Axis* a = plan.axes;
  const int32_t deep = a[0].taps, taps = a[2].taps;
  if (plan.inner < kStep<typename Op::Value, Out> || a[1].taps != taps) return false;
  const double reads = double(plan.out_plane()) * deep * taps * taps / plan.in_plane();
  if (!Op::kChooses && In::kAccess < Access::kAll && reads > kMostConversions) return false;

  auto run = [&]<int kDeep, int kTaps>() {
    if (deep != kDeep || taps != kTaps) return false;
    run_direct<kDeep, kTaps, In, Out>(device, plan, ops, in, out);
    return true;
  };
  if (run.template operator()<1, 1>()) return true;
  if constexpr (Op::kReducible) {
    // Only the middle tap of three can have a weight of zero.
    const bool no_zeros = !Op::kSum || (a[1].regular && a[2].regular);
    return run.template operator()<1, 2>() ||
           (reads <= kMostConversions && run.template operator()<2, 2>()) ||
           (no_zeros && run.template operator()<1, 3>());
  } else if constexpr (Op::kChooses) {
    return run.template operator()<1, 2>();
  }
  return false;
};

}  // namespace jaxops::cpu
