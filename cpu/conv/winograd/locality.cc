#include "cpu/conv/winograd/locality.h"

#include <cmath>

namespace jaxops::cpu::conv {
namespace {

constexpr int N = kLanes<float>;
constexpr int64_t kChunkSize = 2048;

// Calls f(chunk, values) on several threads, with the buffer's elements as floats.
template <class F>
void for_chunks(Device device, const Buffer& buffer, int64_t size, F&& f) {
  parallel(device, ceil_div(size, kChunkSize), size * sizeof(float), [&](Tasks& tasks) {
    alignas(64) float values[kChunkSize + N];
    tasks.for_each([&](int64_t task) {
      const Range range = piece(task, kChunkSize, size);
      const Block chunk{range.begin, 0, 1, range.size()};
      read_block(buffer, chunk, false, values, 0);
      f(chunk, values);
    });
  });
}

bool are_finite_and_nonzero(Device device, const Conv& c) {
  std::atomic<bool> valid = true;
  for_chunks(device, c.kernel, c.shape.weights(), [&](Block chunk, float* values) {
    std::fill_n(values + chunk.columns, N, 1.0f);
    Vec<int32_t> invalid{};
    for (int64_t i = 0; i < chunk.columns; i += N) {
      const Vec<float> weights = load(values + i);
      invalid |= (weights == 0) | (weights * 0.0f != 0);
    }
    if (any(invalid)) valid = false;
  });
  return valid;
}

// For some channels of one group of the result. It stops reading once all have both signs.
bool have_both_signs(const Conv& c, bool transposed, int64_t group, Range channels) {
  constexpr int64_t kRows = 16;
  const ConvShape& s = c.shape;
  const int64_t source_channels = transposed ? s.group_out() : s.group_in();
  Vec<int32_t> positive = iota<Vec<int32_t>>() >= int(channels.size()), negative = positive;
  alignas(64) float weights[kRows][N] = {};
  for (int64_t tap = 0; tap < s.taps(); ++tap) {
    for (int64_t i = 0; i * kRows < source_channels; ++i) {
      const Range rows = piece(i, kRows, source_channels);
      read_tap(c, transposed, tap, group, rows, channels, weights[0], N);
      for (int64_t row = 0; row < rows.size(); ++row) {
        positive |= load(weights[row]) > 0;
        negative |= load(weights[row]) < 0;
      }
      if (!any(~(positive & negative))) return true;
    }
  }
  return false;
}

}  // namespace

bool can_transform_weights(Device device, Pass pass, const Conv& c) {
  const bool transposed = pass == Pass::kInputGradient;
  const int64_t channels = transposed ? c.shape.group_in() : c.shape.group_out();
  for (int64_t group = 0; group < c.shape.groups; ++group) {
    for (int64_t i = 0; i * N < channels; ++i) {
      if (!have_both_signs(c, transposed, group, piece(i, N, channels))) return false;
    }
  }
  return are_finite_and_nonzero(device, c);
}

void recompute_non_finite(Device device, Pass pass, const Conv& c, const Mask& mask) {
  const auto member = pass == Pass::kForward ? &Conv::y : &Conv::x;
  const Buffer& result = c.*member;
  const Scratch<char> sums(result.bytes());
  Conv direct = c;
  (direct.*member).data = sums.data();
  run_direct(device, pass, direct, mask);
  for_chunks(device, result, result.size(), [&](Block chunk, const float* values) {
    for (int64_t i = 0; i < chunk.columns; ++i) {
      if (std::isfinite(values[i])) continue;
      const int64_t offset = (chunk.offset + i) * result.item_size;
      std::memcpy(result.as<char>() + offset, &sums[offset], result.item_size);
    }
  });
}

}  // namespace jaxops::cpu::conv
