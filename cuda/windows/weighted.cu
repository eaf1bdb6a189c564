// The weighted engine: its reductions, and the choice of a strategy.
#include "cuda/windows/direct.cuh"
#include "cuda/windows/separable.cuh"
#include "cuda/windows/sliding.cuh"
#include "ffi/weighted.h"

namespace jaxops {
namespace cuda {

// Sums in the type A: vectors of N channels for the direct strategies, and float32 for tiles.
template <class T, class A = float, int N = 1>
struct Sum : Summing<A, N> {
  using In = T;
  using Mid = A;
  using State = Vec<A, N>;
  static constexpr bool kWeighted = true, kWinners = false;
  struct Tap {
    Vec<In, N> values;
    A weight;
  };

  const In* x;
  void* y;
  DType type;   // of the result
  float nudge;  // not 0 for a mean in tiles: see `mean_nudge`
  bool double_weights, mean;

  explicit Sum(const Weighted& c, float nudge = 0)
      : x(c.x.as<In>()),
        y(c.y.data),
        type(c.y.type),
        nudge(nudge),
        double_weights(c.weight_type == DType::kF64),
        mean(c.arithmetic == Arithmetic::kMean) {}

  JAXOPS_DEVICE bool is_mean() const { return std::is_integral_v<In> && mean; }

  // A float32 between two launches can become any of the types that are summed in tiles.
  template <class F>
  JAXOPS_DEVICE void with_output(F f) const {
    constexpr bool from_float = std::is_same_v<In, float>;
    if constexpr (sizeof(In) == 1 || from_float || kIsHalf<In>) {
      if (type == DType::kF32) return f(float{});
    }
    if constexpr (sizeof(In) == 1 || from_float) {
      if (type == DType::kBF16) return f(BF16{});
      if (type == DType::kF16) return f(F16{});
    }
    if constexpr (from_float) {
      type == DType::kI8 ? f(int8_t{}) : f(uint8_t{});
    } else {
      f(In{});
    }
  }

  // For tiles.
  static JAXOPS_DEVICE A identity() { return 0; }
  static JAXOPS_DEVICE A combine(A sum, A value, A weight) {
    return add_unless_zero(sum, weight, value);
  }
  template <class To, int M>
  JAXOPS_DEVICE Vec<To, M> result(Vec<A, M> sums) const {
    if constexpr (sizeof(T) == 1 && sizeof(To) == 1) {
#pragma unroll
      for (int i = 0; i < M; ++i) {
        sums[i] += std::is_signed_v<T> ? copysignf(nudge, sums[i]) : nudge;
      }
    }
    return convert<To>(sums);
  }

  // For the direct strategies.
  JAXOPS_DEVICE A weight(const Plan& p, const Site& site, int axis, int32_t tap) const {
    const Axis& a = p.axes[axis];
    if (a.is_identity()) return 1;
    if (sizeof(A) == 8 && double_weights) return a.weight<A>(site.windows[axis], tap);
    return a.weight<float>(site.windows[axis], tap);
  }

  JAXOPS_DEVICE A row(const Plan& p, const Site& site, int32_t z, int32_t y) const {
    return is_mean() ? 1 : weight(p, site, 0, z) * weight(p, site, 1, y);
  }

  JAXOPS_DEVICE Tap fetch(const Plan& p, const Site& site, int64_t offset, int32_t tap) const {
    return {load<N>(x + offset), is_mean() ? 1 : weight(p, site, 2, tap)};
  }

  JAXOPS_DEVICE void fold(State& sum, A row_weight, const Tap& tap, int32_t) const {
    const A product = row_weight * tap.weight;
    if (product == 0) return;
    const State values = convert<A>(tap.values);
#pragma unroll
    for (int i = 0; i < N; ++i) sum[i] += product * values[i];
  }

  JAXOPS_DEVICE void finish(const Plan& p, const Site& site, State sum) const {
    if (is_mean()) {
      const A divisor = weight(p, site, 0, 0) * weight(p, site, 1, 0) * weight(p, site, 2, 0);
#pragma unroll
      for (int i = 0; i < N; ++i) sum[i] /= divisor;
    }
    auto write = [&]<class To>(To) { store_as(static_cast<To*>(y) + site.out, sum); };
    if constexpr (N == 1 && sizeof(A) == 4) {
      with_output(write);
    } else {
      write(In{});
    }
  }
};

namespace {

// For tiles: one pass of `Arithmetic::kFixed`.
struct FixedSum {
  using In = uint8_t;
  using Mid = int32_t;
  static constexpr bool kWeighted = true, kWinners = false;

  const In* x;
  void* y;

  static JAXOPS_DEVICE bool is_mean() { return false; }
  static JAXOPS_DEVICE int32_t identity() { return 1 << (kFixedBits - 1); }
  static JAXOPS_DEVICE int32_t combine(int32_t sum, int32_t value, float weight) {
    return sum + static_cast<int32_t>(weight * (1 << kFixedBits)) * value;
  }
  template <class F>
  JAXOPS_DEVICE void with_output(F f) const {
    f(uint8_t{});
  }
  template <class To, int N>
  static JAXOPS_DEVICE Vec<To, N> result(Vec<int32_t, N> sums) {
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] = min(max(sums[i] >> kFixedBits, 0), 255);
    return convert<To>(sums);
  }
};

// Schedules `plan`, which is all of the call's or a part of it.
std::optional<Schedule> schedule_sum(const Weighted& c, const Plan& plan, int in_bytes,
                                     int out_bytes) {
  const Axis *a = plan.axes, *whole = c.plan.axes;
  if (is_float(c.y.type) && a[0].taps + a[1].taps + a[2].taps > kLongestSum) return std::nullopt;
  // The quickest order depends on the batch.
  const bool shrinks = whole[0].m <= whole[0].n && whole[1].m <= whole[1].n;
  const PassOrder order = !c.steady ? PassOrder::kQuickest
                          : shrinks ? PassOrder::kRowsFirst
                                    : PassOrder::kColumnsFirst;
  return schedule_passes(plan,
                         {in_bytes, 4, out_bytes, /*weighted=*/true, /*winners=*/false, order});
}

// Tiles average bytes with float reciprocals, and then step away from zero by the bound on their
// error. That rounds right if no mean can be as near to a half without being one. Returns the
// step, or 0 where it is too long.
float mean_nudge(const Plan& plan) {
  double roundings = 2, divisor = 1;
  for (const Axis& a : plan.axes) {
    if (a.weight_step != 0) return 0;
    roundings += a.taps + 1;
    divisor *= std::max(a.taps, a.regular);  // padding may count
  }
  const double error = 256 * roundings * 0x1p-24;
  return 4 * error * divisor < 1 ? static_cast<float>(error) : 0;
}

// Returns false if no tile fits.
template <class T>
bool sum_in_tiles(Device device, const Weighted& c) {
  const auto fused = schedule_sum(c, c.plan, sizeof(T), c.y.item_size);

  // Windows so large that a tile would be mostly halo: the last axis gets a launch of its own.
  Weighted rows = c, columns = c;
  rows.plan.axes[2] = identity_axis(c.plan.axes[2].n);
  for (int i : {0, 1}) columns.plan.axes[i] = identity_axis(c.plan.axes[i].m);
  const int64_t between = c.plan.outer * rows.plan.out_plane() * c.plan.inner;
  if (c.scratch.data && c.scratch.bytes() / 4 >= between) {
    rows.y.data = columns.x.data = c.scratch.data;
    rows.y.type = DType::kF32;
    const auto first = schedule_sum(c, rows.plan, sizeof(T), 4),
               second = schedule_sum(c, columns.plan, 4, c.y.item_size);
    if (first && second && (!fused || first->cost + second->cost < fused->cost)) {
      launch_separable(device, Sum<T>(rows), rows.plan, *first);
      launch_separable(device, Sum<float>(columns), columns.plan, *second);
      return true;
    }
  }
  if (fused) launch_separable(device, Sum<T>(c), c.plan, *fused);
  return fused.has_value();
}

template <class T>
void sum(Device device, const Weighted& c) {
  const Plan& plan = c.plan;
  if constexpr (std::is_same_v<T, float> || kIsHalf<T>) {
    const Sum<T, float, kLanes<T>> vectors(c);
    const bool wide = has_wide_pixels<T>(plan);
    if (wide && !suits_direct(plan) && suits_sliding(plan)) {
      return launch_sliding(device, c.x.as<T>(), c.y.as<T>(), plan);
    }
    if ((!wide || !suits_direct(plan) || c.steady) && sum_in_tiles<T>(device, c)) return;
    if (wide && !c.steady) return launch_direct(device, vectors, plan, c.scratch);
  } else if constexpr (sizeof(T) == 1) {
    if (c.arithmetic == Arithmetic::kReal && sum_in_tiles<T>(device, c)) return;
    const bool small_mean = c.arithmetic == Arithmetic::kMean && c.weight_type == DType::kF32;
    if (const float nudge = small_mean ? mean_nudge(plan) : 0; nudge > 0) {
      if (const auto s = schedule_sum(c, plan, 1, 1)) {
        return launch_separable(device, Sum<T>(c, nudge), plan, *s);
      }
    }
  }
  if constexpr (std::is_integral_v<T>) {
    // Doubles hold a fixed-point sum exactly, and its rounding differs only where it saturates.
    if (c.weight_type == DType::kF64 || c.arithmetic == Arithmetic::kFixed) {
      return launch_shared_windows(device, Sum<T, double>(c), plan, c.scratch);
    }
  }
  launch_shared_windows(device, Sum<T, SumOf<T>>(c), plan, c.scratch, c.steady);
}

}  // namespace
}  // namespace cuda

void launch(Device device, const Weighted& c) {
  using namespace cuda;
  if (c.arithmetic == Arithmetic::kFixed) {
    if (const auto s = schedule_sum(c, c.plan, 1, 1); s && s->count == 1) {
      return launch_separable(device, FixedSum{c.x.as<uint8_t>(), c.y.data}, c.plan, *s);
    }
  }
  with_number(c.x.type, [&]<class T>(T) { sum<T>(device, c); });
}

}  // namespace jaxops
