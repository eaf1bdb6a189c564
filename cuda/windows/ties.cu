// Sums over the cells of a window whose keys tie with the window's own.
#include "cuda/windows/direct.cuh"
#include "cuda/windows/tile_search.cuh"
#include "ffi/maximum.h"

namespace jaxops {
namespace cuda {
namespace {

template <class A>
JAXOPS_DEVICE bool tie(A a, A b) {
  return (a == b) | ((a != a) & (b != b));
}

template <class T>
struct Operands {
  explicit Operands(const Ties& c)
      : values(c.values.as<T>()),
        in_keys(c.in_keys.as<T>()),
        out_keys(c.out_keys.as<T>()),
        out(c.out.as<T>()) {}

  const T *values, *in_keys, *out_keys;
  T* out;
};

// For the direct strategies.
template <class T, int N>
struct Tied : Summing<SumOf<T>, N> {
  using A = SumOf<T>;
  struct Tap {
    Vec<T, N> values, keys;
  };

  Operands<T> arrays;

  JAXOPS_DEVICE Vec<T, N> row(const Plan&, const Site& site, int32_t, int32_t) const {
    return load<N>(arrays.out_keys + site.out);
  }

  JAXOPS_DEVICE Tap fetch(const Plan&, const Site&, int64_t offset, int32_t) const {
    return {load<N>(arrays.values + offset), load<N>(arrays.in_keys + offset)};
  }

  JAXOPS_DEVICE void fold(Vec<A, N>& sum, const Vec<T, N>& own, const Tap& tap, int32_t) const {
    const auto values = convert<A>(tap.values), keys = convert<A>(tap.keys),
               wanted = convert<A>(own);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (tie(keys[i], wanted[i])) sum[i] += values[i];
    }
  }

  JAXOPS_DEVICE void finish(const Plan&, const Site& site, const Vec<A, N>& sum) const {
    store_as(arrays.out + site.out, sum);
  }
};

constexpr int kPlanesPerThread = 4;

struct Columns {
  Tiling tiling;
  Divider channels, columns, splits;
  int32_t walkers;
  int32_t in_keys, out_keys, spans[2];  // byte offsets in shared memory, after the values
  int64_t shared_bytes;
};

// For plans of at most two axes. A block stages all three operands, and each sum replaces its key.
// A thread owns the same column of several planes, whose windows are the same.
template <class T>
__global__ void __launch_bounds__(kTileThreads, 4)
    tie_tiles(const __grid_constant__ Operands<T> arrays, const __grid_constant__ Plan plan,
              const __grid_constant__ Columns k) {
  constexpr int G = kPlanesPerThread;
  const Layout &in = k.tiling.in, &out = k.tiling.out;
  Box from, to;
  k.tiling.find(plan, from, to);
  T *values = shared_memory<T>(), *keys = shared_memory<T>(k.in_keys),
    *results = shared_memory<T>(k.out_keys);
  auto pitch = [&](int i) { return tap_pitch(plan.axes[i], in.stride[i]); };
  stage(values, arrays.values, in, from);
  stage(keys, arrays.in_keys, in, from);
  stage(results, arrays.out_keys, out, to);
#pragma unroll
  for (int i = 1; i < 3; ++i) {
#pragma unroll 1
    for (int32_t o = threadIdx.x; o < to.shape.size[i]; o += kTileThreads) {
      const Window w = window_of(plan.axes[i], to.start[i] + o);
      shared_memory<Span>(k.spans[i - 1])[o] = span_of(w, from.start[i], in.stride[i], pitch(i));
    }
  }
  await_tiles();

#pragma unroll 1
  for (int32_t walker = threadIdx.x; walker < k.walkers; walker += kTileThreads) {
    int32_t group = walker;
    const int32_t channel = k.channels.peel(group), x = k.columns.peel(group),
                  split = k.splits.peel(group);
    const int32_t planes = to.shape.planes - group * G;
    if (x >= to.shape.size[2] || planes <= 0) continue;
    const Span across = shared_memory<Span>(k.spans[1])[x];
    int32_t source[G], target[G];
#pragma unroll
    for (int g = 0; g < G; ++g) {  // past the last plane, a thread repeats it
      const int32_t plane = group * G + min(g, planes - 1);
      source[g] = from.shift + plane * in.stride[0] + channel;
      target[g] = to.shift + plane * out.stride[0] + x * out.stride[2] + channel;
    }
#pragma unroll 1
    for (int32_t y = split; y < to.shape.size[1]; y += k.splits.divisor()) {
      const Span down = shared_memory<Span>(k.spans[0])[y];
      float own[G], sums[G] = {};
#pragma unroll
      for (int g = 0; g < G; ++g) own[g] = convert<float>(results[target[g] + y * out.stride[1]]);
#pragma unroll 1
      for (int32_t row = down.begin; row != down.end; row += pitch(1)) {
#pragma unroll 1
        for (int32_t tap = row + across.begin; tap != row + across.end; tap += pitch(2)) {
#pragma unroll
          for (int g = 0; g < G; ++g) {
            const float value = convert<float>(values[source[g] + tap]);
            if (tie(convert<float>(keys[source[g] + tap]), own[g])) sums[g] += value;
          }
        }
      }
#pragma unroll
      for (int g = 0; g < G; ++g) results[target[g] + y * out.stride[1]] = convert<T>(sums[g]);
    }
  }
  __syncthreads();
  unstage(arrays.out, results, out, to);
}

Demand arrange(const Plan& plan, int bytes, const Tiling& t, Columns& k) {
  const Shape& shape = t.out.shape;
  k.tiling = t;
  k.in_keys = t.in.elements * bytes;
  k.out_keys = 2 * k.in_keys;
  k.spans[0] = k.out_keys + t.out.elements * bytes;
  k.spans[1] = k.spans[0] + shape.size[1] * sizeof(Span);
  k.shared_bytes = k.spans[1] + shape.size[2] * sizeof(Span);
  const int32_t lines = shape.channels * shape.size[2] * ceil_div(shape.planes, kPlanesPerThread);
  const int32_t splits = std::clamp(kTileThreads / lines, 1, shape.size[1]);
  k.channels = Divider(shape.channels), k.columns = Divider(shape.size[2]),
  k.splits = Divider(splits);
  k.walkers = lines * splits;
  // Instructions for taking up a column, for an output and for a tap, from the SASS for sm_90.
  return {k.shared_bytes,
          dealt(lines, shape.size[1], splits, 50, 35 + 32 * plan.axes[1].taps * plan.axes[2].taps)};
}

std::optional<Columns> plan_columns(const Plan& plan, int bytes) {
  const Axis* a = plan.axes;
  if (!a[0].is_identity() || a[0].n > 1 || int64_t{a[1].taps} * a[2].taps > kLongestSum) {
    return std::nullopt;
  }
  return remembered(plan, {bytes}, [&]() -> std::optional<Columns> {
    Columns k{};
    const TileRules rules{.narrowest = bytes,
                          .widest = bytes,
                          .in_bytes = 2 * bytes,
                          .out_bytes = 2 * bytes,
                          .plane_group = kPlanesPerThread};
    const auto choice =
        choose_tiling(plan, rules, [&](const Tiling& t) { return arrange(plan, bytes, t, k); });
    if (!choice) return std::nullopt;
    arrange(plan, bytes, choice->tiling, k);
    return k;
  });
}

template <class T>
void ties(Device device, const Ties& c) {
  const Operands<T> arrays(c);
  if constexpr (sizeof(T) < 8) {
    if (has_wide_pixels<T>(c.plan) && suits_strips(c.plan, kLanes<T>)) {
      return launch_strips(device, Tied<T, kLanes<T>>{{}, arrays}, c.plan);
    }
    if (const auto k = plan_columns(c.plan, sizeof(T))) {
      return launch_kernel(device, tie_tiles<T>,
                           Grid{k->tiling.blocks, kTileThreads, k->shared_bytes}, arrays, c.plan,
                           *k);
    }
  }
  launch_shared_windows(device, Tied<T, 1>{{}, arrays}, c.plan);
}

}  // namespace
}  // namespace cuda

void launch(Device device, const Ties& c) {
  with_float(c.out.type, [&]<class T>(T) { cuda::ties<T>(device, c); });
}

}  // namespace jaxops
