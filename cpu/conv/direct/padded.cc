// Small images of few channels, where many windows meet the edge. One padded copy of the input then
// costs less than finding what each of those windows holds.
#include "cpu/conv/strategies.h"
#include "cpu/conv/windows.h"

namespace jaxops::cpu::conv {

bool run_padded(Device device, Pass pass, const Conv& c, const Mask& mask) {
  constexpr double kBytesPerRun = 100;  // that are copied while a run at the edge is found
  constexpr double kMostGrowth = 3;
  const ConvShape& s = c.shape;
  if (pass == Pass::kInputGradient || s.groups > 1) return false;
  Conv padded = c;
  ConvShape& p = padded.shape;
  double inner = 1, growth = 1;  // the share of the windows that meet no edge, and of the input
  for (ConvAxis* a : {&p.layers, &p.rows, &p.columns}) {
    const int64_t n = std::max(int64_t{a->m - 1} * a->stride + a->extent(), int64_t{a->low} + a->n);
    if (n > INT32_MAX) return false;
    inner *= std::max(1 - double(n - a->n) / a->stride / a->m, 0.0), growth *= double(n) / a->n;
    a->n = n, a->low = 0;
  }
  const double saved = (1 - inner) * mask.total() * Windows(s).runs() * kBytesPerRun;
  if (!Windows(s).joins() || growth > kMostGrowth || saved <= growth * c.x.bytes()) return false;

  const int64_t planes = s.images * (s.channels_first ? s.in_channels : 1);
  const int64_t pixel = c.x.item_size * (s.channels_first ? 1 : s.in_channels);
  std::vector<char> copy(planes * p.in_plane() * pixel);
  const char* from = c.x.as<char>();
  for (int64_t layer = 0; layer < planes * s.layers.n; ++layer) {
    const int64_t z = layer / s.layers.n * p.layers.n + layer % s.layers.n + s.layers.low;
    for (int64_t y = 0; y < s.rows.n; ++y, from += s.columns.n * pixel) {
      const int64_t first = (z * p.rows.n + y + s.rows.low) * p.columns.n + s.columns.low;
      std::memcpy(&copy[first * pixel], from, s.columns.n * pixel);
    }
  }
  padded.x.data = copy.data();
  return run_direct(device, pass, padded, Mask(padded));
}

}  // namespace jaxops::cpu::conv
