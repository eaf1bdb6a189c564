// Sums of wide pixels under windows of a few taps that overlap, such as interpolation and pooling
// at a stride of 1.
//
// A thread owns a vector of channels in a strip of rows of one column. It sums each input row along
// the width once, and keeps the last few of those sums in registers. No shared memory is used, and
// neighbouring columns meet in the L1 cache.
#pragma once

#include "cuda/windows/direct.cuh"

namespace jaxops::cuda {

constexpr int kMostSlidingTaps = 4;

template <class T, int kTaps>
class SlidingRows {
  static constexpr int N = kLanes<T>;

 public:
  // `column` is the first tap of the window in row 0.
  JAXOPS_DEVICE SlidingRows(const Plan& plan, const Sites& sites, const Window& w, const T* column)
      : column_(column), row_pitch_(sites.strides[1]), last_row_(plan.axes[1].n - 1) {
    const Axis& across = plan.axes[2];
#pragma unroll
    for (int t = 0; t < kTaps; ++t) {
      weights_[t] = t >= w.count ? 0 : across.is_identity() ? 1 : across.weight<float>(w, t);
      taps_[t] = t < w.count ? t * sites.pitches[2] : 0;
    }
  }

  JAXOPS_DEVICE Vec<float, N> sum(const Axis& down, const Window& w) {
    const int32_t end = w.first + w.count;
    if (w.first < top_ - kTaps || end - kTaps > top_) {
      top_ = max(end - kTaps, 0);
      fetch();
    }
#pragma unroll 1
    while (top_ < end) advance();
    Vec<float, N> total = splat<N>(0.f);
    int32_t t = top_ - kTaps - w.first, index = w.offset + t * down.weight_step;
    const float* const weights = static_cast<const float*>(down.weights);
#pragma unroll
    for (int i = 0; i < kTaps; ++i, ++t, index += down.weight_step) {
      const bool inside = uint32_t(t) < uint32_t(w.count);
      const float weight = weights[inside ? index : 0];
      add(total, inside ? weight : 0, rows_[i]);
    }
    return total;
  }

 private:
  static JAXOPS_DEVICE void add(Vec<float, N>& total, float weight, const Vec<float, N>& values) {
#pragma unroll
    for (int i = 0; i < N; ++i) total[i] = add_unless_zero(total[i], weight, values[i]);
  }

  // Starts to load row `top_`, a step before it is needed.
  JAXOPS_DEVICE void fetch() {
    const T* row = column_ + uint64_t{uint32_t(min(top_, last_row_))} * row_pitch_;
#pragma unroll
    for (int t = 0; t < kTaps; ++t)
      fetched_[t] = load<4>(reinterpret_cast<const uint32_t*>(row + taps_[t]));
  }

  JAXOPS_DEVICE void advance() {
#pragma unroll
    for (int i = 1; i < kTaps; ++i) rows_[i - 1] = rows_[i];
    rows_[kTaps - 1] = splat<N>(0.f);
#pragma unroll
    for (int t = 0; t < kTaps; ++t) {
      add(rows_[kTaps - 1], weights_[t], widen_words<T>(fetched_[t]));
    }
    ++top_;
    fetch();
  }

  const T* const column_;
  const uint32_t row_pitch_;
  const int32_t last_row_;
  int32_t top_ = -2 * kTaps;  // `rows_` has the sums of the rows just before this one
  uint32_t taps_[kTaps];
  float weights_[kTaps];
  // As words, or the compiler would wait for each load in order to take it apart.
  Vec<uint32_t, 4> fetched_[kTaps] = {};
  Vec<float, N> rows_[kTaps] = {};
};

template <class T, int kTaps>
__global__ void __launch_bounds__(kFlatThreads, 2)
    sliding_rows(const T* x, T* y, const __grid_constant__ Plan plan,
                 const __grid_constant__ Sites sites) {
  const int64_t number = flat_thread();
  if (number >= sites.count) return;
  const Site site = sites.find(plan, number);
  const Axis& down = plan.axes[1];
  SlidingRows<T, kTaps> rows(
      plan, sites, site.windows[2],
      x + site.in + site.at[0] * sites.strides[0] + site.windows[2].first * sites.strides[2]);
  y += site.out;
  const Window* window = down.windows + site.at[1];
  const uint32_t out_pitch = plan.inner * plan.axes[2].m;
  Window w = site.windows[1];
#pragma unroll 1
  for (int32_t left = min(sites.rows, down.m - site.at[1]); left > 0; --left, y += out_pitch) {
    const Window next = *(window += left > 1);
    store_global(y, convert<T>(rows.sum(down, w)));
    w = next;
  }
}

inline bool suits_sliding(const Plan& p) {
  const Axis &down = p.axes[1], &across = p.axes[2];
  return p.axes[0].is_identity() && !down.is_identity() && down.step == 1 && down.repeats == 0 &&
         std::max(down.taps, across.taps) <= kMostSlidingTaps &&
         std::max(across.n, across.m) * p.inner <= INT32_MAX;
}

template <class T>
void launch_sliding(Device device, const T* x, T* y, const Plan& plan) {
  // Longer strips read fewer rows twice, as long as they leave several waves of blocks.
  const int64_t waves = Sites(plan, kLanes<T>).count / (limits().multiprocessors * kBusyThreads);
  const int64_t m = plan.axes[1].m, strips = ceil_div(m, std::clamp<int64_t>(waves / 3, 2, 32));
  const Sites sites(plan, kLanes<T>, static_cast<int>(ceil_div(m, strips)));
  const bool few = std::max(plan.axes[1].taps, plan.axes[2].taps) <= 2;
  launch_kernel(device, few ? sliding_rows<T, 2> : sliding_rows<T, kMostSlidingTaps>,
                flat_grid(sites.count), x, y, plan, sites);
}

}  // namespace jaxops::cuda
