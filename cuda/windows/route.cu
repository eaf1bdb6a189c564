// The linear pair that follows saved winners.
#include <numeric>

#include "cuda/windows/direct.cuh"
#include "cuda/windows/tile_search.cuh"
#include "ffi/maximum.h"

namespace jaxops {
namespace cuda {
namespace {

// Reads winners of either form. Along each axis, a winner's cell is a digit times `step`, plus the
// start of its window if the winner is a tap.
struct Winners {
  Winners(const Plan& plan, const Buffer& winners)
      : data(winners.data), flat(winners.type == DType::kI32) {
    for (int i = 0; i < 3; ++i) {
      radix[i] = Divider(flat ? plan.axes[i].n : plan.axes[i].taps);
      step[i] = flat ? 1 : plan.axes[i].step;
    }
  }

  // The flat index of the cell that won the window at `offset`, or -1.
  JAXOPS_DEVICE int64_t cell(const Plan& plan, const Window* windows, int64_t offset) const {
    if (flat) return static_cast<const int32_t*>(data)[offset];
    if (is_empty(windows)) return -1;
    int32_t z = static_cast<const uint8_t*>(data)[offset];
    const int32_t x = radix[2].peel(z), y = radix[1].peel(z);
    return cell_of(plan, windows, z, y, x);
  }

  const void* data;
  bool flat;
  Divider radix[3];
  int32_t step[3];
};

// A thread copies one window's winner, as bits.
template <class Word>
__global__ void __launch_bounds__(kFlatThreads)
    pick_winners(const Word* values, Word* out, const __grid_constant__ Winners winners,
                 const __grid_constant__ Plan plan, const __grid_constant__ Sites sites) {
  const int64_t number = flat_thread();
  if (number >= sites.count) return;
  const Site site = sites.find(plan, number);
  const int64_t cell = winners.cell(plan, site.windows, number);
  out[number] = cell < 0 ? Word{0} : values[site.in + cell * plan.inner];
}

// Routing as a reduction on the transposed plan, for a cell in more windows than a tile holds.
template <class T>
struct Gathered : Summing<SumOf<T>, 1> {
  using A = SumOf<T>;
  struct Row {
    int64_t cell;
    Window z, y;
  };
  struct Tap {
    int64_t offset;
    int32_t column;
  };

  const T* values;
  T* out;
  Winners winners;
  Plan forward;

  JAXOPS_DEVICE Window reader(const Plan& p, const Site& site, int axis, int32_t tap) const {
    return window_of(forward.axes[axis], site.windows[axis].first + tap * p.axes[axis].step);
  }

  JAXOPS_DEVICE Row row(const Plan& p, const Site& site, int32_t z, int32_t y) const {
    const int64_t cell =
        (int64_t{site.at[0]} * p.axes[1].m + site.at[1]) * p.axes[2].m + site.at[2];
    return {cell, reader(p, site, 0, z), reader(p, site, 1, y)};
  }

  JAXOPS_DEVICE Tap fetch(const Plan& p, const Site& site, int64_t offset, int32_t x) const {
    return {offset, site.windows[2].first + x * p.axes[2].step};
  }

  JAXOPS_DEVICE void fold(Vec<A, 1>& sum, const Row& row, const Tap& tap, int32_t) const {
    const Window windows[3] = {row.z, row.y, window_of(forward.axes[2], tap.column)};
    if (winners.cell(forward, windows, tap.offset) == row.cell) {
      sum[0] += convert<A>(values[tap.offset]);
    }
  }

  JAXOPS_DEVICE void finish(const Plan&, const Site& site, const Vec<A, 1>& sum) const {
    store_as(out + site.out, sum);
  }
};

// Windows that are a multiple of `colours[i]` apart along an axis share no cell. A cluster is a box
// of one window of each colour.
struct Clusters {
  Tiling tiling;  // of the transposed plan: from windows to cells
  int32_t colours[3];
  Divider channels, along[3];
  int32_t count;
  int32_t values, winners, starts[3];  // byte offsets in shared memory, after the sums
  int64_t shared_bytes;
};

constexpr int kClustersPerThread = 4;

// The start of an empty window: no digit brings it into the tile.
constexpr int32_t kNowhere = -(1 << 30);

// A block owns a box of cells, and stages the windows that reach it. Each window then adds its
// value to its winner's cell, once, so the work does not grow with the size of a window. The
// colours take turns, which fixes the order of every sum and needs no atomics.
template <class T, class A, class Code, bool kDeep>
__global__ void __launch_bounds__(kTileThreads, 4)
    scatter_tiles(const T* values, T* out, const __grid_constant__ Winners winners,
                  const __grid_constant__ Plan forward, const __grid_constant__ Plan transposed,
                  const __grid_constant__ Clusters k) {
  constexpr int G = kClustersPerThread;
  const Layout &in = k.tiling.in, &cells = k.tiling.out;
  Box from, to;
  k.tiling.find(transposed, from, to);
  A* sums = shared_memory<A>();
  T* staged = shared_memory<T>(k.values);
  Code* codes = shared_memory<Code>(k.winners);
  stage(staged, values, in, from);
  stage(codes, static_cast<const Code*>(winners.data), in, from);
#pragma unroll
  for (int i = kDeep ? 0 : 1; i < 3; ++i) {
#pragma unroll 1
    for (int32_t o = threadIdx.x; o < k.along[i].divisor() * k.colours[i]; o += kTileThreads) {
      const Window w =
          o < from.shape.size[i] ? window_of(forward.axes[i], from.start[i] + o) : Window{};
      const int32_t start = (sizeof(Code) == 1 ? w.first : 0) - to.start[i];
      shared_memory<int32_t>(k.starts[i])[o] = w.count > 0 ? start : kNowhere;
    }
  }
  for (int32_t i = threadIdx.x * kLanes<A>; i < cells.elements; i += kTileThreads * kLanes<A>) {
    store(sums + i, splat<kLanes<A>>(A(0)));
  }
  await_tiles();

  auto starts = [&](int axis) { return shared_memory<int32_t>(k.starts[axis]); };
  const uint32_t step[3] = {uint32_t(winners.step[0]), uint32_t(winners.step[1]),
                            uint32_t(winners.step[2])};
#pragma unroll 1
  for (int32_t round = 0; round < k.count; round += G * kTileThreads) {
    const int32_t warp_start = round + threadIdx.x / kWarp * (G * kWarp);
    int32_t first[G][3], source[G], target[G];
    bool live[G];
#pragma unroll
    for (int g = 0; g < G; ++g) {
      int32_t rest = warp_start + g * kWarp + threadIdx.x % kWarp;
      const int32_t channel = k.channels.peel(rest);
#pragma unroll
      for (int i = 2; i >= 0; --i) {
        first[g][i] = kDeep || i > 0 ? k.along[i].peel(rest) * k.colours[i] : 0;
      }
      source[g] = from.shift + (rest * in.shape.size[0] + first[g][0]) * in.stride[0] +
                  first[g][1] * in.stride[1] + first[g][2] * in.stride[2] + channel;
      target[g] = to.shift + rest * cells.shape.size[0] * cells.stride[0] + channel;
      live[g] = rest < to.shape.planes && channel < to.shape.channels;
    }
#pragma unroll 1
    for (int32_t z = 0; z < (kDeep ? k.colours[0] : 1); ++z) {
#pragma unroll 1
      for (int32_t y = 0; y < k.colours[1]; ++y) {
        // A window that is not there reads other bytes of the tile, and adds them nowhere.
        uint32_t front[G], top[G];
        int32_t window[G];
#pragma unroll
        for (int g = 0; g < G; ++g) {
          front[g] = kDeep ? starts(0)[first[g][0] + z] : 0;
          top[g] =
              live[g] && front[g] != uint32_t(kNowhere) ? starts(1)[first[g][1] + y] : kNowhere;
          window[g] =
              top[g] != uint32_t(kNowhere) ? source[g] + z * in.stride[0] + y * in.stride[1] : 0;
        }
#pragma unroll 1
        for (int32_t x = 0; x < k.colours[2]; ++x) {
          if (warp_start < k.count) {
            uint32_t at[G];
            bool inside[G];
            A added[G];
#pragma unroll
            for (int g = 0; g < G; ++g) {
              int32_t digits = max(int32_t{codes[window[g]]}, 0);
              const uint32_t column =
                  starts(2)[first[g][2] + x] + winners.radix[2].peel(digits) * step[2];
              const uint32_t row =
                  top[g] + (kDeep ? winners.radix[1].peel(digits) : digits) * step[1];
              const uint32_t layer = kDeep ? front[g] + digits * step[0] : 0;
              inside[g] = (column < uint32_t(to.shape.size[2])) &
                          (row < uint32_t(to.shape.size[1])) &
                          (!kDeep || layer < uint32_t(to.shape.size[0]));
              at[g] = target[g] + layer * cells.stride[0] + row * cells.stride[1] +
                      column * cells.stride[2];
              added[g] = convert<A>(staged[window[g]]);
              window[g] += in.stride[2];
              if (inside[g]) added[g] += sums[at[g]];
            }
#pragma unroll
            for (int g = 0; g < G; ++g) {
              if (inside[g]) sums[at[g]] = added[g];
            }
          }
          __syncthreads();
        }
      }
    }
  }
  unstage(out, sums, cells, to);
}

// Whether a cell can win so many windows that a float32 sum would drift from a float32 result.
bool needs_doubles(const Route& c) {
  const Axis* a = c.transposed.axes;
  const bool many = double(a[0].taps) * a[1].taps * a[2].taps > kLongestSum;
  return c.out.type == DType::kF64 || (c.out.type == DType::kF32 && many);
}

Demand arrange(const Route& c, const Tiling& t, Clusters& k) {
  const Shape& windows = t.in.shape;
  k.tiling = t;
  k.channels = Divider(windows.channels);
  k.count = windows.planes * windows.channels;
  double turns = 1;
  for (int i = 0; i < 3; ++i) {
    const Axis& readers = c.transposed.axes[i];
    int32_t& colours = k.colours[i] = std::min(readers.taps, windows.size[i]);
    while (colours < windows.size[i] && colours / std::gcd(colours, readers.step) < readers.taps) {
      ++colours;
    }
    k.along[i] = Divider(ceil_div(windows.size[i], k.colours[i]));
    k.count *= k.along[i].divisor();
    turns *= k.colours[i];
  }
  // A cluster may hang over the end of the last row.
  const int64_t elements = round_up(t.in.elements + k.colours[2] * t.in.stride[2], 16);
  k.shared_bytes = 0;
  auto take = [&](int64_t bytes) {
    return static_cast<int32_t>((k.shared_bytes += bytes) - bytes);
  };
  take(t.out.elements * (needs_doubles(c) ? 8 : 4));
  k.values = take(elements * c.out.item_size);
  k.winners = take(elements * c.winners.item_size);
  for (int i = 0; i < 3; ++i) {
    k.starts[i] = take(k.along[i].divisor() * k.colours[i] * sizeof(int32_t));
  }
  // Instructions for a cluster, a row of it and a window, from the SASS for sm_90.
  // A turn also waits for two reads and a barrier, which takes as long as two warps' clusters.
  constexpr int kPerWarp = kClustersPerThread * kWarp;
  const double instructions = std::max(round_up(k.count, kPerWarp), 2 * kPerWarp) *
                              (30 + 10 * turns / k.colours[2] + 22 * turns);
  return {k.shared_bytes, instructions + t.out.elements};
}

std::optional<Clusters> plan_clusters(const Route& c) {
  // `kNowhere` needs short axes, or short windows under winners that are taps.
  for (const Axis& a : c.plan.axes) {
    if ((c.winners.item_size == 1 ? 256 * int64_t{a.step} : a.n) >= -kNowhere) return std::nullopt;
  }
  const int value = c.out.item_size, code = c.winners.item_size;
  return remembered(c.transposed, {value, code}, [&]() -> std::optional<Clusters> {
    Clusters k{};
    const TileRules rules{.narrowest = std::min(value, code),
                          .widest = std::max(value, code),
                          .in_bytes = value + code,
                          .out_bytes = value};
    const auto choice =
        choose_tiling(c.transposed, rules, [&](const Tiling& t) { return arrange(c, t, k); });
    if (!choice) return std::nullopt;
    arrange(c, choice->tiling, k);
    return k;
  });
}

template <class T>
void route(Device device, const Route& c) {
  const Winners winners(c.plan, c.winners);
  const auto k = plan_clusters(c);
  if (!k) {
    const Gathered<T> op{{}, c.values.as<T>(), c.out.as<T>(), winners, c.plan};
    return launch_shared_windows(device, op, c.transposed);
  }
  const bool deep = c.plan.axes[0].n > 1 || !c.plan.axes[0].is_identity();
  auto scatter = [&]<class A>(A) {
    const auto kernel = winners.flat ? scatter_tiles<T, A, int32_t, true>
                        : deep       ? scatter_tiles<T, A, uint8_t, true>
                                     : scatter_tiles<T, A, uint8_t, false>;
    launch_kernel(device, kernel, Grid{k->tiling.blocks, kTileThreads, k->shared_bytes},
                  c.values.as<T>(), c.out.as<T>(), winners, c.plan, c.transposed, *k);
  };
  if constexpr (std::is_same_v<T, float>) {
    if (needs_doubles(c)) return scatter(double{});
  }
  scatter(SumOf<T>{});
}

}  // namespace
}  // namespace cuda

void launch(Device device, const Route& c) {
  with_float(c.out.type, [&]<class T>(T) { cuda::route<T>(device, c); });
}

void launch(Device device, const Pick& c) {
  using namespace cuda;
  const Sites sites(c.plan, 1);
  with_float(c.out.type, [&]<class T>(T) {
    using Word = std::conditional_t<sizeof(T) == 8, uint64_t, Bits<sizeof(T)>>;
    launch_kernel(device, pick_winners<Word>, flat_grid(sites.count), c.values.as<Word>(),
                  c.out.as<Word>(), Winners(c.plan, c.winners), c.plan, sites);
  });
}

}  // namespace jaxops
