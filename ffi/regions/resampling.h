// The windows and weights of one axis of a resize whose sizes are known only as it runs. They are
// those that jaxops/plans/ computes for fixed sizes, and jaxops/reference/resampling.py has the
// same formulas.
#pragma once

#include <math.h>

#include "ffi/weighted.h"

namespace jaxops {

// How output o of m weighs n inputs. `p` is `Rule::parameter`.
enum class Weighing : int32_t {
  // Filters of the distance from the output's centre.
  kTriangle,
  kKeys,  // with the coefficient p
  kLanczos,
  kBox,
  // Means of the inputs that the output covers.
  kOverlap,  // by the length that they share with it
  kSlivers,  // the same in doubles, less any slivers; or two taps, if some axis grows
  kTouched,  // equally
  // One input.
  kFloor,           // floor(centre + p)
  kCeiling,         // ceil(centre - p)
  kSingleProduct,   // (o + p) * (n / m), in floats
  kSingleQuotient,  // o / (m / n), in floats
  kDoubleProduct,   // o * (1 / (m / n)), in doubles
  kRunningSum,      // half of n / m, with n / m added o times, in doubles
};

// Where the first output's centre lies: where the two images share their first edge, or on the
// first input.
enum class Origin : int32_t { kEdge, kInput, kInputIfAlone };

enum class FixedPoint : int32_t {
  kNo,
  kLong,   // weights are rounded to kFixedBits
  kShort,  // or to fewer, so that the largest of an axis fits an int16
};

struct Rule {
  Weighing weighing;
  Origin origin;
  FixedPoint fixed;
  bool stretches;  // whether a filter widens where the axis shrinks
  bool clamps;     // whether taps past the edge count for the edge, or are dropped
  double radius, parameter;

  JAXOPS_HOST_DEVICE bool filters() const { return weighing <= Weighing::kBox; }
  JAXOPS_HOST_DEVICE bool picks() const { return weighing >= Weighing::kFloor; }
};

// The inputs [first, end) of one output, which may pass the edges. Neither bound ever goes back.
struct Reach {
  int64_t first, end;
  // A filter's centre is input `whole`, and `rest` more.
  int64_t whole = 0;
  double rest = 0;
  // With no filter, the first and the last tap weigh these and the others 1, all over `total`.
  double head = 1, tail = 1, total = 1;
};

// The part [first, end) of a window that lies in the image. Weights are yet to be divided by
// `total`. `before` and `after` are what the rest of the window weighs.
struct Weights {
  Reach taps;
  int64_t first, end;
  double total, before, after;
};

// A product that is rounded before anything is added to it. If a compiler fuses it, it is with 0.
template <class V, class W>
JAXOPS_HOST_DEVICE V unfused(V a, W b) {
  return a * b + 0.0;
}

// What truncates to the whole number of `1 / unit` nearest `weight`, with halves away from zero.
template <class V>
JAXOPS_HOST_DEVICE V to_truncate(V weight, double unit) {
  return weight * unit + (weight < 0 ? V{} - 0.5 : V{} + 0.5);
}

JAXOPS_HOST_DEVICE inline double in_units(double weight, double unit) {
  return trunc(to_truncate(weight, unit));
}

// The bits after the point with which an int16 holds weights of up to `peak`.
JAXOPS_HOST_DEVICE inline int bits_for_peak(double peak) {
  int bits = kFixedBits;
  while (bits > 1 && peak * (1 << bits) > 32767.5) --bits;
  return bits;
}

// Resizes a box of n inputs to m outputs. Only the inputs [low, high) lie in the image.
class Resampler {
 public:
  JAXOPS_HOST_DEVICE Resampler(const Rule& rule, int64_t n, int64_t m, int64_t low, int64_t high,
                               bool some_axis_grows)
      : r_(rule), n_(n), m_(m), low_(low), high_(high), growing_(some_axis_grows) {
    if (n == m) r_.weighing = Weighing::kFloor, r_.parameter = 0;
    on_input_ = r_.origin == Origin::kInput || (r_.origin == Origin::kInputIfAlone && m == 1);
    rounds_ = r_.fixed != FixedPoint::kNo || r_.weighing == Weighing::kBox;
    const int64_t width = r_.stretches && n > m ? n : m;
    stride_ = double(n) / m, stretch_ = double(width) / m, shrink_ = 1 / stretch_;
    shift_ = on_input_ ? double(m - n) / (2 * m) : 0;
    unit_ = 2 * m, stretched_unit_ = 2 * width;
    const int64_t reach = int64_t(2 * r_.radius) * width;
    whole_reach_ = reach / (2 * m), rest_reach_ = reach % (2 * m);
  }

  JAXOPS_HOST_DEVICE bool picks() const { return r_.picks(); }
  JAXOPS_HOST_DEVICE bool overhangs() const { return low_ > 0 || high_ < n_; }

  // No row is longer.
  JAXOPS_HOST_DEVICE int64_t longest_row() const {
    const int64_t taps = r_.picks() ? 1 : 2 + int64_t(2 * r_.radius * stretch_);
    return taps < high_ - low_ ? taps : high_ - low_;
  }

  JAXOPS_HOST_DEVICE bool is_before_image(const Reach& t) const { return t.end <= low_; }
  JAXOPS_HOST_DEVICE bool is_after_image(const Reach& t) const { return t.first >= high_; }
  JAXOPS_HOST_DEVICE bool starts_on_fill(const Reach& t) const {
    return low_ > 0 && t.first < low_;
  }
  JAXOPS_HOST_DEVICE bool ends_on_fill(const Reach& t) const { return high_ < n_ && t.end > high_; }

  JAXOPS_HOST_DEVICE Reach taps(int64_t o) const {
    if (r_.filters()) return rounds_ ? rounded_taps(o) : exact_taps(o);
    if (!r_.picks()) return r_.weighing == Weighing::kSlivers ? rounded_area(o) : exact_area(o);
    const int64_t picked = pick(o), first = picked < 0 ? 0 : picked < n_ ? picked : n_ - 1;
    return {first, first + 1};
  }

  // The part of a window that lies in the image, with no weights yet.
  JAXOPS_HOST_DEVICE Weights inside(const Reach& t) const {
    return {t, t.first > low_ ? t.first : low_, t.end < high_ ? t.end : high_, 0, 0, 0};
  }

  // Whether the taps outside the image, if there are any, are all dropped.
  JAXOPS_HOST_DEVICE bool is_plain(const Reach& t) const {
    return counted_first(t) >= low_ && counted_end(t) <= high_;
  }

  JAXOPS_HOST_DEVICE bool is_polynomial() const { return r_.weighing <= Weighing::kKeys; }

  // The weight of the input that lies `inputs` after `Reach::whole`. V may be a vector of doubles.
  template <class V>
  JAXOPS_HOST_DEVICE V polynomial(V rest, V inputs) const {
    const V signed_x = distance(rest, inputs), x = signed_x < 0 ? -signed_x : signed_x;
    if (r_.weighing == Weighing::kTriangle) return x < 1 ? 1 - x : V{};
    const double a = r_.parameter;
    const V near = unfused((unfused(x, a + 2) - (a + 3)) * x, x) + 1;
    const V far = unfused(unfused(unfused(x - 5, x) + 8, x) - 4, a);
    return x < 1 ? near : x < 2 ? far : V{};
  }

  // Sums the weights of taps that meet the image, and calls keep(weight) for each that is in it.
  template <class Keep>
  JAXOPS_HOST_DEVICE Weights row(const Reach& t, Keep keep) const {
    Weights row = inside(t);
    row.before = mass(t, counted_first(t), row.first);
    row.after = mass(t, row.end, counted_end(t));
    double total = low_ > 0 ? row.before : 0;
    for (int64_t i = row.first; i < row.end; ++i) {
      const double own = weight(row, i);
      keep(own), total += own;
    }
    if (high_ < n_) total += row.after;
    row.total = !r_.filters() ? t.total : total == 0 ? 1 : total;
    return row;
  }

  // An edge of the box takes the weight of the taps that are clamped to it.
  JAXOPS_HOST_DEVICE double weight(const Weights& row, int64_t i) const {
    return raw(row.taps, i) + (i == 0 ? row.before : 0) + (i == n_ - 1 ? row.after : 0);
  }

  // The share of the taps that lie in the box, but before the image or after it. If `unit` is not
  // 0, it is the sum of their shares in those units.
  JAXOPS_HOST_DEVICE double outside(const Weights& row, bool after, double unit) const {
    const double share = (after ? row.after : row.before) / row.total;
    if (!(after ? ends_on_fill(row.taps) : starts_on_fill(row.taps))) return 0;
    if (unit == 0) return share;
    const int64_t first = after ? row.end : counted_first(row.taps);
    const int64_t end = after ? counted_end(row.taps) : row.first;
    if (end - first > kMostTerms) return in_units(share, unit);
    double units = 0;
    for (int64_t i = first; i < end; ++i) units += in_units(raw(row.taps, i) / row.total, unit);
    return units;
  }

  // The largest weight in part `part` of `parts` of the outputs, wherever the image lies. It leaves
  // out the middle of a long axis, which is like its ends, and weights too small to cost a bit.
  JAXOPS_HOST_DEVICE double peak(int part, int parts) const {
    if (stretch_ >= kFlatStretch) return 0;
    Resampler box = *this;
    box.low_ = 0, box.high_ = n_;
    double peak = 0;
    for (int64_t k = part; k < m_ && k < 2 * kPeakOutputs; k += parts) {
      const int64_t o = k < kPeakOutputs ? k : m_ - 1 - (k - kPeakOutputs);
      double largest = 0;
      const Weights row = box.row(taps(o), [&](double own) { largest = fmax(largest, own); });
      peak = fmax(peak, largest / row.total);
    }
    return peak;
  }

 private:
  // A longer run of taps outside the image is sampled, so the image's size bounds the time.
  static constexpr int64_t kMostTerms = 8192;
  static constexpr int64_t kPeakOutputs = 512, kFlatStretch = 256;
  static constexpr double kSliver = 1e-3;

  JAXOPS_HOST_DEVICE int64_t counted_first(const Reach& t) const {
    return r_.clamps || t.first > 0 ? t.first : 0;
  }
  JAXOPS_HOST_DEVICE int64_t counted_end(const Reach& t) const {
    return r_.clamps || t.end < n_ ? t.end : n_;
  }

  // The centre of an output, times 2 m.
  JAXOPS_HOST_DEVICE int64_t centre(int64_t o) const {
    return on_input_ ? 2 * o * n_ : (2 * o + 1) * n_ - m_;
  }

  // Rounds down a number of more than -2 m, divided by 2 m.
  JAXOPS_HOST_DEVICE int64_t in_inputs(int64_t position) const {
    return position < 0 ? -1 : position / (2 * m_);
  }

  // Exact distances give a weight of exactly 0 wherever the filter has one.
  JAXOPS_HOST_DEVICE Reach exact_taps(int64_t o) const {
    const int64_t whole = in_inputs(centre(o)), rest = centre(o) - 2 * m_ * whole;
    const int64_t beyond = rest + rest_reach_;
    return {whole - whole_reach_ + (rest >= rest_reach_),
            whole + whole_reach_ + (beyond > 0) + (beyond > 2 * m_), whole, double(rest)};
  }

  // In doubles, whose errors decide the ties of a box's edge and of rounding to fixed point.
  JAXOPS_HOST_DEVICE Reach rounded_taps(int64_t o) const {
    const double centre = unfused(o + 0.5, stride_) + shift_, reach = unfused(r_.radius, stretch_);
    return {int64_t(floor(centre - reach + 0.5)), int64_t(floor(centre + reach + 0.5)), 0, centre};
  }

  JAXOPS_HOST_DEVICE Reach exact_area(int64_t o) const {
    const int64_t from = o * n_, to = from + n_;
    Reach t{from / m_, ceil_div(to, m_)};
    t.total = t.end - t.first;
    if (r_.weighing == Weighing::kTouched || t.total == 1) return t;
    t.head = double((t.first + 1) * m_ - from) / m_, t.tail = double(to - (t.end - 1) * m_) / m_;
    t.total = stride_;
    return t;
  }

  JAXOPS_HOST_DEVICE Reach rounded_area(int64_t o) const {
    const double scale = double(m_) / n_, from = unfused<double>(o, 1 / scale);
    const int64_t first = fmin(from, n_ - 1.0);
    if (growing_) {
      // Exact values are multiples of 1 / n. Anything smaller is a rounding error of 0.
      const double beyond = o + 1 - unfused<double>(first + 1, scale);
      if (first == n_ - 1) return {first, n_};
      const float second = beyond > 0.5 / n_ ? float(beyond) - floorf(float(beyond)) : 0;
      return {first, first + 2, 0, 0, 1.0 - second, second};
    }
    const double to = fmin(from + 1 / scale, double(n_)), end = fmax(ceil(to), first + 1.0);
    const double head = fmin(first + 1.0, to) - from, tail = to - (end - 1);
    return {first,    int64_t(end), 0, 0, head > kSliver ? head : 0, tail > kSliver ? tail : 0,
            to - from};
  }

  JAXOPS_HOST_DEVICE int64_t pick(int64_t o) const {
    const int64_t shift = r_.parameter != 0 ? m_ : 0;
    switch (r_.weighing) {
      case Weighing::kFloor:
        return in_inputs(centre(o) + shift);
      case Weighing::kCeiling:
        return in_inputs(centre(o) + 2 * m_ - 1 - shift);
      case Weighing::kSingleProduct:
        return (float(o) + (shift ? 0.5f : 0)) * (float(n_) / float(m_));
      case Weighing::kSingleQuotient:
        return float(o) / (float(m_) / float(n_));
      case Weighing::kDoubleProduct:
        return o * (1 / (double(m_) / n_));
      default:
        return running_sum(o);
    }
  }

  // Between two powers of two, every addition but the first adds the same rounded amount. So this
  // takes a few steps for each power, and none unless the sum is within its error of an integer.
  JAXOPS_HOST_DEVICE double running_sum(int64_t steps) const {
    const double near = (steps + 0.5) * stride_;
    if (fabs(near - rint(near)) > near * (steps + 4) * 0x1p-52) return near;
    double sum = stride_ / 2, top = ldexp(2.0, ilogb(sum));
    while (steps > 0) {
      sum += stride_, --steps;
      if (sum >= top) {
        while (sum >= top) top *= 2;
        continue;
      }
      const double step = (sum + stride_) - sum;
      const double jumps = fmin(fmax(floor((top - sum) / step) - 1, 0.0), double(steps));
      sum += jumps * step, steps -= int64_t(jumps);
    }
    return sum;
  }

  JAXOPS_HOST_DEVICE double raw(const Reach& t, int64_t i) const {
    if (r_.filters()) return filtered(t, i - t.whole);
    return i == t.first ? t.head : i == t.end - 1 ? t.tail : 1;
  }

  // The sum of the weights of the taps [first, end).
  JAXOPS_HOST_DEVICE double mass(const Reach& t, int64_t first, int64_t end) const {
    if (first >= end) return 0;
    if (!r_.filters()) {
      return end - first == 1 ? raw(t, first) : raw(t, first) + raw(t, end - 1) + (end - first - 2);
    }
    const int64_t terms = end - first < kMostTerms ? end - first : kMostTerms;
    const double step = double(end - first) / terms, start = first - t.whole + (step - 1) / 2;
    double sum = 0;
    for (int64_t k = 0; k < terms; ++k) sum += filtered(t, start + k * step);
    return sum * step;
  }

  template <class V>
  JAXOPS_HOST_DEVICE V distance(V rest, V inputs) const {
    return rounds_ ? unfused(inputs - rest + 0.5, shrink_)
                   : (inputs * unit_ - rest) / stretched_unit_;
  }

  // The weight of the input that lies `inputs` after `t.whole`.
  JAXOPS_HOST_DEVICE double filtered(const Reach& t, double inputs) const {
    if (is_polynomial()) return polynomial(t.rest, inputs);
    const double x = distance(t.rest, inputs);
    if (r_.weighing == Weighing::kBox) return x > -0.5 && x <= 0.5;
    return fabs(x) < r_.radius && x != rint(x) ? sinc(x) * sinc(x / r_.radius) : x == 0;
  }

  JAXOPS_HOST_DEVICE static double sinc(double x) {
#ifdef __CUDA_ARCH__
    return sinpi(x) / (M_PI * x);  // `sin` needs local memory
#else
    return sin(M_PI * x) / (M_PI * x);
#endif
  }

  Rule r_;
  int64_t n_, m_, low_, high_;
  bool growing_, on_input_, rounds_;
  double stride_, stretch_, shrink_, shift_, unit_, stretched_unit_;
  int64_t whole_reach_, rest_reach_;  // of a filter, in inputs and in 1 / (2 m)
};

}  // namespace jaxops
