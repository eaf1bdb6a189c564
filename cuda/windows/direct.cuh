// The two strategies that read windows straight from global memory. Both take a reduction `Op`:
//   kWidth                       the channels in a vector
//   State start()                the result for no taps
//   row(plan, site, z, y)       what the taps of one row of a window share
//   fetch(plan, site, offset, x)  the loads for tap x, whose cell is at `offset`
//   fold(state, row, fetched, x)   adds a tap that comes after all those in `state`
//   merge(state, other)          adds any other taps
//   finish(plan, site, state)   writes the result
#pragma once

#include <algorithm>
#include <bit>

#include "cuda/device/sums.cuh"
#include "cuda/windows/sites.cuh"

namespace jaxops::cuda {

// With this many threads on each multiprocessor, an H100 has enough loads in flight.
constexpr int kBusyThreads = 1024;

// The loads that a thread starts before it waits for one.
constexpr int kStripBatch = 4;
template <class Op>
constexpr int kBatch = Op::kWidth > 1 ? 4 : 8;

// The base of the reductions that add up vectors of N channels in the type A.
template <class A, int N>
struct Summing {
  static constexpr int kWidth = N;
  using State = Vec<A, N>;

  JAXOPS_DEVICE State start() const { return splat<N>(A(0)); }

  JAXOPS_DEVICE void merge(State& sum, const State& other) const {
#pragma unroll
    for (int i = 0; i < N; ++i) sum[i] += other[i];
  }
};

// Folds the taps `x + i * spacing` of one row, for i < kTaps. They are `pitch` elements apart.
template <int kTaps, class Op, class Row>
JAXOPS_DEVICE void fold_batch(const Op& op, const Plan& plan, const Site& site, const Row& row,
                              int64_t offset, int64_t pitch, uint32_t x, uint32_t spacing,
                              typename Op::State& state) {
  const uint32_t count = site.windows[2].count;
  decltype(op.fetch(plan, site, 0, 0)) fetched[kTaps];
#pragma unroll
  for (int i = 0; i < kTaps; ++i, offset += pitch) {
    if (i == 0 || x + i * spacing < count) {
      fetched[i] = op.fetch(plan, site, offset, x + i * spacing);
    }
  }
#pragma unroll
  for (int i = 0; i < kTaps; ++i) {
    if (i > 0 && x + i * spacing >= count) break;
    op.fold(state, row, fetched[i], x + i * spacing);
  }
}

// A thread owns a vector of channels in a strip of rows of one column. Neighbouring windows meet
// in the L1 cache.
template <class Op>
__global__ void __launch_bounds__(kFlatThreads, 2)
    channel_strips(const __grid_constant__ Op op, const __grid_constant__ Plan plan,
                   const __grid_constant__ Sites sites) {
  const int64_t number = flat_thread();
  if (number >= sites.count) return;
  Site site = sites.find(plan, number);
  const Axis* axes = plan.axes;
  const int64_t* pitches = sites.pitches;
  for (int rows = min(sites.rows, axes[1].m - site.at[1]);;) {
    auto state = op.start();
    int64_t layer = sites.corner(site);
#pragma unroll 1
    for (int32_t z = 0; z < site.windows[0].count; ++z, layer += pitches[0]) {
      int64_t start = layer;
#pragma unroll 1
      for (int32_t y = 0; y < site.windows[1].count; ++y, start += pitches[1]) {
        const auto row = op.row(plan, site, z, y);
        int64_t offset = start;
#pragma unroll 1
        for (int32_t x = 0; x < site.windows[2].count; x += kStripBatch) {
          fold_batch<kStripBatch>(op, plan, site, row, offset, pitches[2], x, 1, state);
          offset += kStripBatch * pitches[2];
        }
      }
    }
    op.finish(plan, site, state);
    if (--rows == 0) break;
    site.windows[1] = window_of(axes[1], ++site.at[1]);
    site.out += plan.inner * axes[2].m;
  }
}

// How the taps of a window are dealt to 2^`sharer_bits` threads in each of `gridDim.y` blocks.
// Those threads are 2^`across_bits` apart. A unit is a segment of one row, and 2^`lane_bits`
// neighbouring sharers take a batch of it each.
struct Shares {
  int32_t across_bits, sharer_bits, lane_bits, units;
  Divider segments, rows;
  void* partials;      // where each block's result goes, if a window has several blocks
  int32_t part_count;  // not 0 in the second launch, which merges that many partials
};

// Any plan. A window belongs to one thread or to many, whose results are merged in a fixed order.
template <class Op>
__global__ void __launch_bounds__(kFlatThreads, 2)
    shared_windows(const __grid_constant__ Op op, const __grid_constant__ Plan plan,
                   const __grid_constant__ Sites sites, const __grid_constant__ Shares shares) {
  using State = typename Op::State;
  // A float sum drifts over many terms, so it starts afresh after this many batches.
  constexpr int kChain = 16;
  const uint32_t own = threadIdx.x, across = 1 << shares.across_bits,
                 sharers = 1 << shares.sharer_bits;
  const uint32_t sharer = own >> shares.across_bits & (sharers - 1);
  const int64_t number = int64_t{blockIdx.x} * (kFlatThreads >> shares.sharer_bits) +
                         ((own >> shares.sharer_bits & -across) | (own & (across - 1)));
  const Site site = sites.find(plan, min(number, sites.count - 1));
  const bool live = number < sites.count;
  State* partials = static_cast<State*>(shares.partials) + number;

  State total = op.start();
  for (int32_t part = sharer; live && part < shares.part_count; part += sharers) {
    op.merge(total, partials[part * sites.count]);
  }
  const uint32_t share = blockIdx.y * sharers + sharer, lanes = 1 << shares.lane_bits;
  const uint32_t stride = gridDim.y * sharers >> shares.lane_bits;
  const uint32_t units = live ? shares.units : 0;
  const int64_t corner = sites.corner(site), *pitches = sites.pitches;
  for (uint32_t unit = share >> shares.lane_bits; unit < units;) {
    State state = op.start();
#pragma unroll 1
    for (int i = 0; i < kChain && unit < units; ++i, unit += stride) {
      int32_t z = unit;
      const uint32_t x = shares.segments.peel(z) * (kBatch<Op> * lanes) + (share & (lanes - 1));
      const int32_t y = shares.rows.peel(z);
      const Window* w = site.windows;
      if (z >= w[0].count || y >= w[1].count || x >= uint32_t(w[2].count)) continue;
      const int64_t offset =
          corner + uint32_t(z) * pitches[0] + uint32_t(y) * pitches[1] + x * pitches[2];
      fold_batch<kBatch<Op>>(op, plan, site, op.row(plan, site, z, y), offset, lanes * pitches[2],
                             x, lanes, state);
    }
    op.merge(total, state);
  }

  for (uint32_t half = sharers / 2; half > 0; half /= 2) {
    if (sharer >= half && sharer < 2 * half) shared_memory<State>()[own] = total;
    __syncthreads();
    if (sharer < half) op.merge(total, shared_memory<State>()[own + half * across]);
  }
  if (!live || sharer > 0) return;
  if (gridDim.y > 1) {
    partials[blockIdx.y * sites.count] = total;
  } else {
    op.finish(plan, site, total);
  }
}

// `scratch`, if it has data, lets several blocks share a window. With `ignore_batch` an image's
// taps are merged in the same order in any batch.
template <class Op>
void launch_shared_windows(Device device, const Op& op, const Plan& plan,
                           const Buffer& scratch = {}, bool ignore_batch = false) {
  const Sites sites(plan, Op::kWidth);
  const int64_t busy = int64_t{limits().multiprocessors} * kBusyThreads;
  auto power_of_two = [](int64_t n, int64_t most) {
    return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(n, most)));
  };

  // Neighbouring threads take the channels of a pixel, and then the taps of a row.
  const int64_t across = power_of_two(plan.inner / Op::kWidth, Op::kWidth > 1 ? 8 : kWarp);
  const int64_t batches = ceil_div<int64_t>(plan.axes[2].taps, kBatch<Op>);
  const int64_t lanes = power_of_two(batches, Op::kWidth > 1 ? 1 : kWarp / across);
  const int64_t segments = ceil_div(batches, lanes);
  const int64_t units = segments * plan.axes[1].taps * plan.axes[0].taps;
  require(units <= INT32_MAX, "a window must have fewer than 2^31 rows");

  // A window gets more threads while the device is not full, or one thread's sum would be long.
  const int64_t windows = ignore_batch ? sites.count / plan.outer : sites.count;
  const int64_t wanted = std::max(std::min(busy / windows, units * lanes / 2), units * lanes / 256);
  const int64_t sharers = power_of_two(std::max(wanted, lanes), kFlatThreads / across);
  const int64_t room =
      scratch.data ? scratch.bytes() / sites.count / sizeof(typename Op::State) : 1;
  const int64_t parts = std::max<int64_t>(1, std::min(wanted / sharers, room));

  auto bits = [](int64_t n) { return std::countr_zero<uint64_t>(n); };
  Shares shares{bits(across),      0,
                bits(lanes),       static_cast<int32_t>(units),
                Divider(segments), Divider(plan.axes[1].taps),
                scratch.data,      0};
  auto run = [&](int64_t per_window, int64_t blocks) {
    shares.sharer_bits = bits(per_window);
    const Grid grid{{ceil_div(sites.count, kFlatThreads / per_window), blocks},
                    kFlatThreads,
                    per_window > 1 ? kFlatThreads * int64_t{sizeof(typename Op::State)} : 0};
    launch_kernel(device, shared_windows<Op>, grid, op, plan, sites, shares);
  };
  run(sharers, parts);
  if (parts > 1) {
    shares.units = 0;
    shares.part_count = static_cast<int32_t>(parts);
    run(power_of_two(parts, kFlatThreads / across), 1);
  }
}

// Whether whole 16-byte vectors of channels can be read.
template <class T>
bool has_wide_pixels(const Plan& plan) {
  return plan.inner % kLanes<T> == 0 && plan.inner >= 2 * kLanes<T>;
}

// Whether wide pixels are best read directly. Where windows overlap much, the caches' bandwidth
// would be the limit, and where outputs outnumber inputs, the instructions for each output.
inline bool suits_direct(const Plan& p) {
  const double taps = double(p.axes[0].taps) * p.axes[1].taps * p.axes[2].taps;
  const double in = p.in_plane(), out = p.out_plane();
  return 2 * out <= in && taps * out <= 2 * (in + out);
}

// Whether windows are small enough, or many enough, for one thread each.
inline bool suits_strips(const Plan& plan, int width) {
  const double taps = double(plan.axes[0].taps) * plan.axes[1].taps * plan.axes[2].taps;
  const int64_t vectors = plan.outer * plan.out_plane() * (plan.inner / width);
  return taps <= 32 ||
         (taps <= kLongestSum && vectors >= limits().multiprocessors * kBusyThreads / 2);
}

template <class Op>
void launch_strips(Device device, const Op& op, const Plan& plan) {
  // Longer strips spread a thread's set-up, as long as they leave several waves of blocks.
  const int64_t waves = Sites(plan, Op::kWidth).count / (limits().multiprocessors * kBusyThreads);
  const Sites sites(plan, Op::kWidth, static_cast<int>(std::clamp<int64_t>(waves / 4, 1, 4)));
  launch_kernel(device, channel_strips<Op>, flat_grid(sites.count), op, plan, sites);
}

// For a reduction over vectors of channels.
template <class Op>
void launch_direct(Device device, const Op& op, const Plan& plan, const Buffer& scratch) {
  if (suits_strips(plan, Op::kWidth)) return launch_strips(device, op, plan);
  launch_shared_windows(device, op, plan, scratch);
}

}  // namespace jaxops::cuda
