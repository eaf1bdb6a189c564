#include "cpu/conv/winograd/transforms.h"

#include "cpu/simd/partial.h"

namespace jaxops::cpu::conv {
namespace {

using V = Vec<float>;
template <int Count>
using Line = std::array<V, Count>;
constexpr int N = kLanes<float>;

// The one-dimensional transforms for a window of `Taps` taps. Output 0 does not use the last
// product, the only one that holds the last input. Output 1 does not use the first product, the
// only one that holds the first input.
template <int Taps>
struct InputTransform {
  static constexpr int kFrom = Taps + 1, kTo = Taps + 1;
  static JAXOPS_INLINE Line<kTo> apply(const Line<kFrom>& d) {
    if constexpr (Taps == 3) return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
    if constexpr (Taps == 2) return {d[0] - d[1], d[1], d[1] - d[2]};
    if constexpr (Taps == 1) return d;
  }
};

template <int Taps>
struct WeightTransform {
  static constexpr int kFrom = Taps, kTo = Taps + 1;
  static JAXOPS_INLINE Line<kTo> apply(const Line<kFrom>& w) {
    if constexpr (Taps == 3) {
      const V ends = w[0] + w[2];
      return {w[0], (ends + w[1]) * 0.5f, (ends - w[1]) * 0.5f, w[2]};
    }
    if constexpr (Taps == 2) return {w[0], w[0] + w[1], w[1]};
    if constexpr (Taps == 1) return {w[0], -w[0]};
  }
};

template <int Taps>
struct OutputTransform {
  static constexpr int kFrom = Taps + 1, kTo = 2;
  static JAXOPS_INLINE Line<kTo> apply(const Line<kFrom>& p) {
    if constexpr (Taps == 3) return {p[0] + p[1] + p[2], p[1] - p[2] - p[3]};
    if constexpr (Taps == 2) return {p[0] + p[1], p[1] - p[2]};
    if constexpr (Taps == 1) return {p[0], -p[1]};
  }
};

// Applies both transforms, from get(y, x) to put(y, x, value).
template <class Vertical, class Horizontal, class Get, class Put>
JAXOPS_INLINE void transform_tile(Get&& get, Put&& put) {
  Line<Horizontal::kFrom> rows[Vertical::kTo];
  JAXOPS_UNROLL for (int x = 0; x < Horizontal::kFrom; ++x) {
    Line<Vertical::kFrom> column;
    JAXOPS_UNROLL for (int y = 0; y < Vertical::kFrom; ++y) column[y] = get(y, x);
    const auto transformed = Vertical::apply(column);
    JAXOPS_UNROLL for (int y = 0; y < Vertical::kTo; ++y) rows[y][x] = transformed[y];
  }
  JAXOPS_UNROLL for (int y = 0; y < Vertical::kTo; ++y) {
    const auto transformed = Horizontal::apply(rows[y]);
    JAXOPS_UNROLL for (int x = 0; x < Horizontal::kTo; ++x) put(y, x, transformed[x]);
  }
}

template <int Rows, int Columns>
struct Window {
  static constexpr int get_index(int y, int x) {
    return get_point(Rows, y) * kSide + get_point(Columns, x);
  }

  static void transform_inputs(const PerPoint<float*>& inputs, int64_t channels, float* points,
                               const PerPoint<int64_t>& offsets) {
    const auto transform = [&](int64_t c, auto&& load_vector) JAXOPS_LAMBDA {
      transform_tile<InputTransform<Rows>, InputTransform<Columns>>(
          [&](int y, int x) JAXOPS_LAMBDA { return load_vector(inputs[y * kSide + x] + c); },
          [&](int y, int x, V value)
              JAXOPS_LAMBDA { store(points + c + offsets[get_index(y, x)], value); });
    };
    int64_t c = 0;
    for (; c + N <= channels; c += N) {
      transform(c, [](const float* from) JAXOPS_LAMBDA { return load(from); });
    }
    if (c < channels) {
      transform(c, [&](const float* from) JAXOPS_LAMBDA { return load_first(from, channels - c); });
    }
  }

  static void transform_weights(const float* taps, int64_t tap_step, int64_t rows, int64_t row_step,
                                int64_t columns, const PerPoint<float*>& points) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t c = 0; c < columns; c += N) {
        const float* const from = taps + row * row_step + c;
        transform_tile<WeightTransform<Rows>, WeightTransform<Columns>>(
            [&](int y, int x) JAXOPS_LAMBDA { return load(from + (y * Columns + x) * tap_step); },
            [&](int y, int x, V value)
                JAXOPS_LAMBDA { store(points[get_index(y, x)] + (row * columns + c), value); });
      }
    }
  }

  static bool transform_outputs(const float* points, int64_t point_step, const float* bias,
                                int64_t channels, const PerPoint<float*>& outputs) {
    Vec<int32_t> not_finite{};
    for (int64_t c = 0; c < channels; c += N) {
      const int lanes = min<int64_t>(channels - c, N);
      const V offset = load(bias + c);
      V zeros{};
      transform_tile<OutputTransform<Rows>, OutputTransform<Columns>>(
          [&](int y, int x)
              JAXOPS_LAMBDA { return load(points + c + get_index(y, x) * point_step); },
          [&](int y, int x, V sum) JAXOPS_LAMBDA {
            const V value = sum + offset;
            zeros += value * 0.0f;
            store_first(outputs[y * kSide + x] + c, value, lanes);
          });
      not_finite |= (zeros != 0) & (iota<Vec<int32_t>>() < lanes);
    }
    return !any(not_finite);
  }
};

template <int Rows, int Columns, class W = Window<Rows, Columns>>
constexpr Transforms kTransforms{W::transform_inputs, W::transform_weights, W::transform_outputs};

}  // namespace

const Transforms& get_transforms(int row_taps, int column_taps) {
  static constexpr Transforms kTable[kMaxTaps][kMaxTaps] = {
      {kTransforms<1, 1>, kTransforms<1, 2>, kTransforms<1, 3>},
      {kTransforms<2, 1>, kTransforms<2, 2>, kTransforms<2, 3>},
      {kTransforms<3, 1>, kTransforms<3, 2>, kTransforms<3, 3>}};
  return kTable[row_taps - 1][column_taps - 1];
}

}  // namespace jaxops::cpu::conv
