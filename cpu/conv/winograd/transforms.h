// The two-dimensional transforms of Winograd's F(2, 3), F(2, 2) and F(2, 1).
//
// Along one axis, R + 1 inputs give 2 outputs of a window of R taps with R + 1 products, one at
// each of R + 1 points. All three sizes use the same four points and the same output transform, so
// their products can be summed before that transform. The terms of an output hold only the inputs
// of its own window.
//
// A transform is vectorized along the channels. Point (i, j) has the index i * kSide + j.
#pragma once

#include <array>

#include "cpu/simd/vectors.h"

namespace jaxops::cpu::conv {

constexpr int kMaxTaps = 3, kSide = kMaxTaps + 1, kPoints = kSide * kSide;

template <class T>
using PerPoint = std::array<T, kPoints>;

// Along one axis, the point of product `index` of a window of `taps` taps.
constexpr int get_point(int taps, int index) { return index == taps ? kSide - 1 : index; }

// The transforms for one size of window.
struct Transforms {
  // Reads input (y, x) from inputs[y * kSide + x], and writes whole vectors to point p at
  // points + offsets[p].
  void (*transform_inputs)(const PerPoint<float*>& inputs, int64_t channels, float* points,
                           const PerPoint<int64_t>& offsets);

  // The taps are row-major and `tap_step` apart. Each is a matrix of `rows` rows, `row_step` apart.
  // Writes a dense matrix of `columns` columns, a multiple of the vector length, to each point.
  void (*transform_weights)(const float* taps, int64_t tap_step, int64_t rows, int64_t row_step,
                            int64_t columns, const PerPoint<float*>& points);

  // Reads points that are `point_step` apart, adds `bias`, which is padded by a vector, and writes
  // output (y, x) to outputs[y * kSide + x]. Returns false if an output is not finite.
  bool (*transform_outputs)(const float* points, int64_t point_step, const float* bias,
                            int64_t channels, const PerPoint<float*>& outputs);
};

const Transforms& get_transforms(int row_taps, int column_taps);

}  // namespace jaxops::cpu::conv
