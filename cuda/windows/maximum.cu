// The maximum engine: its reductions, and the choice of a strategy.
#include "cuda/windows/direct.cuh"
#include "cuda/windows/separable.cuh"
#include "ffi/maximum.h"

namespace jaxops {
namespace cuda {

// Maxima: of vectors of N channels for the direct strategies, and of tiles. With `kWithWinners` it
// finds the winners too, and writes them if they are wanted.
template <class T, int N, bool kWithWinners>
struct Max {
  using In = T;
  // It holds T exactly, and in the same order.
  using Key = std::conditional_t<std::is_integral_v<T>,
                                 std::conditional_t<sizeof(T) == 8, T, int32_t>, SumOf<T>>;
  // Without winners, tiles never widen halves. One instruction then takes two, and they need half
  // the shared memory between passes.
  using Mid = std::conditional_t<kIsHalf<T> && !kWithWinners, T, Key>;
  static constexpr bool kWeighted = false, kWinners = kWithWinners;
  static constexpr int kWidth = N;
  static constexpr uint32_t kUnbeaten = ~0u;
  struct State {
    Vec<Key, N> best;
    // A tap or a flat index. Both grow in row-major order.
    Vec<uint32_t, kWinners ? N : 1> winner;
  };

  const T* x;
  T* y;
  uint8_t* winners;
  bool flat;

  explicit Max(const Maximum& c)
      : x(c.x.as<T>()),
        y(c.y.as<T>()),
        winners(c.winners.as<uint8_t>()),
        flat(c.winners.type == DType::kI32) {}

  static JAXOPS_DEVICE Key lowest() {
    if constexpr (std::is_integral_v<T>) {
      return std::numeric_limits<T>::min();
    } else {
      return -std::numeric_limits<Key>::infinity();
    }
  }
  static JAXOPS_DEVICE bool beats(Key value, Key best) { return !(value <= best) & (best == best); }

  template <class Unit>
  static JAXOPS_DEVICE Unit combine(Unit best, Unit value, float = 1) {
    if constexpr (std::is_same_v<Unit, float>) {
      return max_or_nan(best, value);
    } else if constexpr (kIsHalf<T>) {
      return max_halves<T>(best, value);
    } else {
      return beats(value, best) ? value : best;
    }
  }

  // For tiles, whose winners are taps.
  static JAXOPS_DEVICE Mid identity() { return convert<Mid>(lowest()); }
  template <class F>
  JAXOPS_DEVICE void with_output(F f) const {
    f(T{});
  }
  template <class To, int M>
  static JAXOPS_DEVICE Vec<To, M> result(const Vec<Mid, M>& best) {
    return convert<To>(best);
  }

  // For the direct strategies.
  JAXOPS_DEVICE State start() const {
    return {splat<N>(lowest()), splat<kWinners ? N : 1>(kUnbeaten)};
  }

  // The winner that a row's first tap would be, and what each further tap adds.
  JAXOPS_DEVICE uint2 row(const Plan& p, const Site& site, int32_t z, int32_t y) const {
    if (flat) return {uint32_t(cell_of(p, site.windows, z, y, 0)), uint32_t(p.axes[2].step)};
    return {(uint32_t(z) * p.axes[1].taps + y) * p.axes[2].taps, 1};
  }

  JAXOPS_DEVICE Vec<T, N> fetch(const Plan&, const Site&, int64_t offset, int32_t) const {
    return load<N>(x + offset);
  }

  JAXOPS_DEVICE void fold(State& s, uint2 row, const Vec<T, N>& fetched, uint32_t tap) const {
    const Vec<Key, N> values = convert<Key>(fetched);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if constexpr (!kWinners) {
        s.best[i] = combine(s.best[i], values[i]);
      } else if (beats(values[i], s.best[i])) {
        s.best[i] = values[i], s.winner[i] = row.x + tap * row.y;
      }
    }
  }

  JAXOPS_DEVICE void merge(State& s, const State& other) const {
    static_assert(kWinners);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const bool earlier = other.winner[i] < s.winner[i];
      if (earlier ? !beats(s.best[i], other.best[i]) : beats(other.best[i], s.best[i])) {
        s.best[i] = other.best[i], s.winner[i] = other.winner[i];
      }
    }
  }

  JAXOPS_DEVICE void finish(const Plan& p, const Site& site, State s) const {
    store_as(y + site.out, s.best);
    if constexpr (kWinners) {
      if (!winners) return;
      // Where nothing beat the lowest value, all cells tie.
      const uint32_t first = is_empty(site.windows) ? kUnbeaten : row(p, site, 0, 0).x;
#pragma unroll
      for (int i = 0; i < N; ++i) s.winner[i] = s.winner[i] == kUnbeaten ? first : s.winner[i];
      flat ? store(reinterpret_cast<uint32_t*>(winners) + site.out, s.winner)
           : store_as(winners + site.out, s.winner);
    }
  }
};

namespace {

// Returns false if no tile fits.
template <class T, bool kWinners>
bool maximum_in_tiles(Device device, const Maximum& c) {
  using Op = Max<T, 1, kWinners>;
  const auto s = schedule_passes(
      c.plan, {sizeof(T), sizeof(typename Op::Mid), sizeof(T), /*weighted=*/false, kWinners,
               kWinners ? PassOrder::kColumnsFirst : PassOrder::kQuickest});
  if (s) launch_separable(device, Op(c), c.plan, *s);
  return s.has_value();
}

template <class T>
void maximum(Device device, const Maximum& c) {
  const Plan& plan = c.plan;
  const bool plain = !c.winners.data;
  if constexpr (std::is_same_v<T, float> || kIsHalf<T>) {
    const bool wide = has_wide_pixels<T>(plan);
    if (!wide || !suits_direct(plan)) {
      if (plain && maximum_in_tiles<T, false>(device, c)) return;
      if (c.winners.type == DType::kU8 && maximum_in_tiles<T, true>(device, c)) return;
    }
    if (wide && plain && suits_strips(plan, kLanes<T>)) {
      return launch_strips(device, Max<T, kLanes<T>, false>(c), plan);
    }
    if (wide) return launch_direct(device, Max<T, kLanes<T>, true>(c), plan, c.scratch);
    if (suits_strips(plan, 1) && plan.axes[2].taps <= kStripBatch) {
      return launch_strips(device, Max<T, 1, true>(c), plan);
    }
  } else if constexpr (std::is_integral_v<T>) {
    if (plain && maximum_in_tiles<T, false>(device, c)) return;
  }
  launch_shared_windows(device, Max<T, 1, true>(c), plan, c.scratch);
}

}  // namespace
}  // namespace cuda

void launch(Device device, const Maximum& c) {
  using cuda::maximum;
  const DType type = c.x.type;
  if (type == DType::kBool) return maximum<uint8_t>(device, c);
  if (type == DType::kI32) return maximum<int32_t>(device, c);
  if (type == DType::kI64) return maximum<int64_t>(device, c);
  with_number(type, [&]<class T>(T) { maximum<T>(device, c); });
}

}  // namespace jaxops
