#include "cpu/regions/axis_plan.h"

#include <span>

#include "cpu/simd/elements.h"

namespace jaxops::cpu {
namespace {

constexpr int kMostLaneTaps = 64;

// The windows of some outputs, and where their weights go.
struct Lanes {
  double rest[kLanes<double>], first[kLanes<double>], count[kLanes<double>];
  double* weights[kLanes<double>];
  int used;
};

// Each lane takes the steps of `Resampler::row`. One window at a time takes three times as long.
void weigh_lanes(const Resampler& resampler, int taps, Lanes& lanes) {
  using V = Vec<double>;
  const V rest = load(lanes.rest), first = load(lanes.first), count = load(lanes.count);
  V weights[kMostLaneTaps], total{};
  for (int t = 0; t < taps; ++t) {
    weights[t] = count > double(t) ? resampler.polynomial(rest, first + double(t)) : V{};
    total += weights[t];
  }
  for (int t = 0; t < taps; ++t) weights[t] /= total == 0 ? V{} + 1 : total;
  for (int lane = 0; lane < lanes.used; ++lane) {
    for (int t = 0; t < taps; ++t) lanes.weights[lane][t] = weights[t][lane];
  }
  lanes.used = 0;
}

}  // namespace

bool AxisPlan::build(const ResizedCrop& call, int64_t crop, int axis) {
  const int64_t cells = call.n[axis];
  if (call.place.misses(crop, axis, cells)) return false;
  const Placement p = call.place(crop, axis);
  const Resampler resampler = call.place.resampler(call.rule, crop, axis, cells);
  begin = std::max<int64_t>(0, -p.offset), end = std::min(call.m[axis], p.scaled - p.offset);
  const auto first_that_fails = [&](auto test) {
    int64_t from = begin;
    for (int64_t to = end; from < to;) {
      const int64_t middle = (from + to) / 2;
      test(resampler.taps(middle + p.offset)) ? from = middle + 1 : to = middle;
    }
    return from;
  };
  if (p.start < 0) begin = first_that_fails([&](Reach t) { return resampler.is_before_image(t); });
  if (p.start + p.extent > cells)
    end = first_that_fails([&](Reach t) { return !resampler.is_after_image(t); });
  if (begin >= end) return false;

  copies_ = p.extent == p.scaled;
  weigh(resampler, p, !call.transposed);
  complete(resampler, p, call.rule.fixed);
  low = windows_.front().first, high = int64_t{windows_.back().first} + windows_.back().count;
  return true;
}

// Rows of weights have one length, and are padded with zeros.
void AxisPlan::weigh(const Resampler& resampler, const Placement& p, bool with_fill) {
  constexpr int N = kLanes<double>;
  const bool overhangs = with_fill && resampler.overhangs();
  const int64_t pitch = resampler.longest_row() + 2 * overhangs, count = outputs();
  require(count * pitch <= INT32_MAX - N, "an axis's weights must be fewer than 2^31");
  windows_.resize(count), overhanging_.clear();
  weights_.assign(round_up<int64_t>(count * pitch, N), 0);

  // Plain windows wait until there is one for each lane.
  const bool in_lanes = resampler.is_polynomial() && pitch <= kMostLaneTaps;
  Lanes lanes{};
  for (int64_t i = 0; i < count; ++i) {
    const Reach taps = resampler.taps(begin + i + p.offset);
    const Weights inside = resampler.inside(taps);
    Window& w = windows_[i];
    w = {int32_t(inside.first + p.start), int32_t(inside.end - inside.first), int32_t(i * pitch)};
    double* weights = &weights_[w.offset];
    if (resampler.picks()) {
      *weights = 1;
    } else if (in_lanes && resampler.is_plain(taps)) {
      lanes.rest[lanes.used] = taps.rest, lanes.first[lanes.used] = inside.first - taps.whole;
      lanes.count[lanes.used] = w.count, lanes.weights[lanes.used] = weights;
      if (++lanes.used == N) weigh_lanes(resampler, pitch - 2 * overhangs, lanes);
    } else {
      // `complete` weighs the taps on the fill.
      const bool before = overhangs && resampler.starts_on_fill(taps);
      const bool after = overhangs && resampler.ends_on_fill(taps);
      double* next = weights + before;
      const Weights row = resampler.row(taps, [&](double weight) { *next++ = weight; });
      w.first -= before, w.count += before + after;
      for (double& weight : std::span(weights, w.count)) weight /= row.total;
      if (before || after) overhanging_.emplace_back(i, row);
    }
  }
  if (lanes.used) weigh_lanes(resampler, pitch - 2 * overhangs, lanes);
}

// Rounds the weights to any fixed point, and adds those of the taps on the fill.
void AxisPlan::complete(const Resampler& resampler, const Placement& p, FixedPoint fixed) {
  using V = Vec<double>;
  constexpr int N = kLanes<double>;
  const std::span weights(weights_);
  double unit = fixed == FixedPoint::kNo ? 0 : 1 << kFixedBits;
  if (fixed == FixedPoint::kShort) {
    double peak = 0;
    if (outputs() == p.scaled && !resampler.overhangs()) {
      V peaks{};
      for (size_t i = 0; i < weights.size(); i += N) peaks = max(peaks, load(&weights[i]));
      for (int lane = 0; lane < N; ++lane) peak = max(peak, peaks[lane]);
    } else {
      peak = resampler.peak(0, 1);
    }
    unit = 1 << bits_for_peak(peak);
  }
  const double worth = unit ? 1 / unit : 1;
  for (size_t i = 0; unit && i < weights.size(); i += N) {
    const auto units =
        __builtin_convertvector(to_truncate(load(&weights[i]), unit), Vec<int32_t, N>);
    store(&weights[i], __builtin_convertvector(units, V) * worth);
  }
  for (const auto& [i, row] : overhanging_) {
    const Window w = windows_[i];
    weights_[w.offset] += resampler.outside(row, false, unit) * worth;
    weights_[w.offset + w.count - 1] += resampler.outside(row, true, unit) * worth;
  }
}

Axis AxisPlan::forward(int64_t first, int64_t count, DType weight_type) {
  for (Window& w : windows_) w.first -= first;
  return as_axis(count, weight_type);
}

Axis AxisPlan::backward(int64_t count, DType weight_type) {
  other_windows_.resize(inputs()), other_weights_.resize(weights_.size());
  int32_t reader = 0, offset = 0;
  for (int64_t cell = low; cell < high; ++cell) {
    while (windows_[reader].first + windows_[reader].count <= cell) ++reader;
    Window& own = other_windows_[cell - low] = {int32_t(begin + reader), 0, offset};
    for (int64_t i = reader; i < outputs() && windows_[i].first <= cell; ++i, ++own.count)
      other_weights_[offset++] = weights_[windows_[i].offset + (cell - windows_[i].first)];
    if (own.count == 0) own.offset = 0;
  }
  other_weights_.resize(offset);
  windows_.swap(other_windows_), weights_.swap(other_weights_);
  return as_axis(count, weight_type);
}

Axis AxisPlan::as_axis(int32_t n, DType weight_type) {
  Axis a{};
  a.n = n, a.m = a.period = windows_.size();
  a.step = a.taps = a.weight_step = 1;
  a.advance = windows_.back().first + windows_.back().count - windows_.front().first;
  a.low = INT32_MAX, a.high = INT32_MIN;
  const double slope = double(a.advance) / a.period;
  for (int32_t o = 0; o < a.m; ++o) {
    const Window w = windows_[o];
    const int32_t first = w.first - int32_t(o * slope);
    a.taps = std::max(a.taps, w.count);
    a.low = std::min(a.low, first), a.high = std::max(a.high, first + w.count);
  }
  a.windows = windows_.data();
  a.weight_count = weights_.size();
  a.weights = weights_.data();
  if (weight_type != DType::kF64) {
    singles_.resize(weights_.size());
    convert<double>(weights_.data(), singles_.data(), weights_.size());
    a.weights = singles_.data();
  }
  return a;
}

}  // namespace jaxops::cpu
