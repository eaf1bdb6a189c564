// Turns the weights of an axis into integers.
#pragma once

#include <cmath>
#include <optional>
#include <span>

#include "cpu/windows/bytes/arithmetic.h"

namespace jaxops::cpu {

// An axis with int32 weights of its own.
class IntegerAxis {
 public:
  // Scales weight(window, t). Running totals are what is rounded, so a flat image stays flat.
  template <class F>
  IntegerAxis(const Axis& a, double scale, F weight)
      : axis_(a), windows_(a.windows, a.windows + a.entries()) {
    weights_.reserve(a.weight_count);
    const Window* previous = nullptr;
    for (size_t o = 0; o < windows_.size(); previous = &a.windows[o++]) {
      const Window& w = a.windows[o];
      if (previous && previous->offset == w.offset && previous->count == w.count) {
        windows_[o].offset = windows_[o - 1].offset;
        continue;
      }
      windows_[o].offset = weights_.size();
      double exact = 0, error = 0;
      for (int32_t t = 0, rounded = 0; t < w.count; ++t) {
        const double scaled = weight(w, t) * scale;
        exact = std::clamp(exact + scaled, -0x1p29, 0x1p29);
        const int32_t own = int32_t(exact + std::copysign(0.5, exact)) - rounded;
        weights_.push_back(own);
        rounded += own;
        error += std::abs(own - scaled);
      }
      error_ = std::max(error_, error / scale);
    }
  }

  Axis axis() const {
    Axis a = axis_;
    a.windows = windows_.data();
    a.weights = weights_.data();
    a.weight_step = 1;
    return a;
  }

  // The most by which rounding the weights moves a sum of bytes.
  double error() const { return error_ * 255 / 2; }

  // Whether the weights suit `CoarseBytes`.
  bool splits(int low_bits) const {
    return std::ranges::all_of(windows_, [&](const Window& w) {
      int32_t positive = 0, negative = 0;
      for (const int32_t weight : std::span(weights_).subspan(w.offset, w.count)) {
        const int32_t low = split(weight, low_bits)[0];
        positive += max(low, 0), negative -= min(low, 0);
      }
      return max(positive, negative) <= 128;
    });
  }

 private:
  Axis axis_;
  std::vector<Window> windows_;
  std::vector<int32_t> weights_;
  double error_ = 0;
};

// The fewest bits after the point that hold every fixed-point weight of an axis, and the largest
// magnitude among the integers that this makes of them.
struct FixedPoint {
  explicit FixedPoint(const Axis& a) {
    int32_t all = 1 << (kFixedBits - 1);
    for (const float weight : std::span(static_cast<const float*>(a.weights), a.weight_count)) {
      const int32_t fixed = std::abs(weight) < 2 ? std::abs(weight) * (1 << kFixedBits) : 1 << 30;
      all |= fixed, largest = std::max(largest, fixed);
    }
    const int unused = std::countr_zero(uint32_t(all));
    bits = kFixedBits - unused, largest >>= unused;
  }

  int bits;
  int32_t largest = 0;
};

// The largest weight of an axis, and the largest sum of magnitudes in a window.
struct Magnitudes {
  template <class F>
  Magnitudes(const Axis& a, F weight) {
    for (const Window& w : std::span(a.windows, a.entries())) {
      double total = 0;
      for (int32_t t = 0; t < w.count; ++t) {
        const double magnitude = std::abs(weight(w, t));
        total += magnitude, largest = std::max(largest, magnitude);
      }
      gain = total <= gain ? gain : std::isnan(total) ? INFINITY : total;
    }
  }

  double largest = 0x1p-10, gain = 1;
};

}  // namespace jaxops::cpu
