// At a stride of 1, the result and the input's gradient are each the other pass with a
// flipped kernel. A result stores each sum once, where adding short rows to their windows would
// take longer than multiplying them. But if it has few channels, such rows fill its vectors better.
#include "cpu/conv/strategies.h"
#include "cpu/conv/windows.h"
#include "cpu/simd/sums.h"

namespace jaxops::cpu::conv {
namespace {

constexpr double kMargin = 1.1;  // for flipping

// The cost of the input's gradient over that of the flipped result, in vector multiply-adds. A row
// that is not whole vectors straddles lines and overlaps the next.
double gradient_over_result(const ConvShape& s) {
  constexpr int64_t N = kLanes<float>, kPerVector = 2, kPerRaggedRow = 30;
  const Windows windows(s);
  const auto vectors = [](int64_t columns) { return double(ceil_div(columns, N)); };
  const double rows = windows.runs() * vectors(windows.length());
  const double products = windows.joins() ? vectors(s.depth()) : rows;
  return (products * s.group_out() + rows * kPerVector +
          (s.group_in() % N ? windows.runs() * kPerRaggedRow : 0)) /
         (s.taps() * vectors(s.group_in()) * s.group_out());
}

// The gradient adds its taps one by one, takes no bias, and has no negative padding.
bool as_gradient(Device device, const Conv& c, const Mask& mask, Conv flipped) {
  const ConvShape& s = flipped.shape;
  if (c.bias.data || s.groups > 1 || s.taps() > kLongestFloatSum ||
      std::min({s.layers.low, s.rows.low, s.columns.low}) < 0 ||
      !mask.prefers_dense(kMargin * gradient_over_result(s)) ||
      !all_finite(read_weights<float>(c).data(), s.weights())) {
    return false;
  }
  flipped.turned = true;
  return run_direct(device, Pass::kInputGradient, flipped, Mask(flipped));
}

bool as_result(Device device, const Conv& c, const Mask& mask, Conv flipped) {
  const ConvShape& s = c.shape;
  if (!mask.prefers_dense(kMargin / gradient_over_result(s), true)) return false;
  const Scratch<float> kernel(s.weights());
  const int64_t in = s.group_in(), out = s.group_out();
  for (int64_t tap = 0; tap < s.taps(); ++tap) {
    for (int64_t group = 0; group < s.groups; ++group) {
      read_kernel(c, {tap * in * s.out_channels + group * out, s.out_channels, in, out}, true,
                  &kernel[(s.taps() - 1 - tap) * out * s.in_channels + group * in], s.in_channels);
    }
  }
  if (!all_finite(kernel.data(), s.weights())) return false;
  flipped.turned = false;
  flipped.kernel = {kernel.data(), DType::kF32, sizeof(float), {s.weights()}};
  return run_direct(device, Pass::kForward, flipped, Mask(flipped));
}

}  // namespace

// Only a result multiplies the padding, so it leaves weights that are not finite to the next
// strategy.
bool run_flipped(Device device, Pass pass, const Conv& c, const Mask& mask) {
  if (pass == Pass::kKernelGradient || !mask.total() || c.x.type == DType::kF64 ||
      c.shape.taps() == 1) {
    return false;
  }
  Conv flipped = mask.convert_to_select(c);
  for (ConvAxis* a : {&flipped.shape.layers, &flipped.shape.rows, &flipped.shape.columns}) {
    if (a->stride > 1 || a->n + a->extent() > INT32_MAX) return false;
    *a = {a->m, a->n, a->taps, 1, a->dilation, static_cast<int>(a->extent() - 1 - a->low)};
  }
  std::swap(flipped.shape.in_channels, flipped.shape.out_channels);
  std::swap(flipped.x, flipped.y);
  std::swap(flipped.x_select, flipped.y_select);
  return (pass == Pass::kForward ? as_gradient : as_result)(device, c, mask, flipped);
}

}  // namespace jaxops::cpu::conv
