// One axis of one resized crop, as the window engines take it.
#pragma once

#include <utility>

#include "ffi/regions/resized_crop.h"

namespace jaxops::cpu {

// The axis in which each of n outputs is its own input.
class IdentityAxis {
 public:
  Axis operator()(int32_t n, DType weight_type) {
    for (int32_t o = windows_.size(); o < n; ++o) windows_.push_back({o, 1, 0});
    Axis a{};
    a.n = a.m = n;
    a.step = a.taps = a.period = a.advance = a.high = a.regular = a.weight_count = 1;
    a.windows = windows_.data();
    a.weights = weight_type == DType::kF64 ? static_cast<const void*>(&kDouble) : &kSingle;
    return a;
  }

 private:
  static constexpr float kSingle = 1;
  static constexpr double kDouble = 1;
  std::vector<Window> windows_;
};

// A thread keeps one for each axis, and builds it again for each crop.
//
// All the taps that lie in the box but before the image become one tap, on cell -1, and those after
// it one on the cell past its end. So a window is never much longer than the image.
class AxisPlan {
 public:
  // The outputs [begin, end) have a tap in the image. They read the cells [low, high).
  int64_t begin, end, low, high;

  int64_t outputs() const { return end - begin; }
  int64_t inputs() const { return high - low; }

  // Returns false if there are no such outputs. A transpose leaves out the taps on the fill.
  bool build(const ResizedCrop& call, int64_t crop, int axis);

  // Whether the outputs are the inputs.
  bool copies() const { return copies_; }

  // For an array that has `count` cells along the axis, from `first`. Call it once for each build.
  Axis forward(int64_t first, int64_t count, DType weight_type);

  // From an array of `count` outputs to the cells [low, high).
  Axis backward(int64_t count, DType weight_type);

 private:
  void weigh(const Resampler& resampler, const Placement& p, bool with_fill);
  void complete(const Resampler& resampler, const Placement& p, FixedPoint fixed);
  Axis as_axis(int32_t n, DType weight_type);

  bool copies_;
  std::vector<Window> windows_, other_windows_;
  std::vector<double> weights_, other_weights_;
  std::vector<float> singles_;
  std::vector<std::pair<int32_t, Weights>> overhanging_;  // by window
};

}  // namespace jaxops::cpu
