// Cropping. A thread owns 16 bytes of the flat result. Where they are one run of the input, it
// reads the aligned vectors that hold them and shifts those into place.
//
// For the transpose under a mode, a thread owns one element, and adds its copies in their order.
#include "cuda/device/copy_rows.cuh"
#include "cuda/regions/cursor.cuh"
#include "ffi/regions/crop.h"

namespace jaxops {
namespace cuda {
namespace {

// The 16 bytes that start `shift` bytes into `low`, where `high` follows it.
JAXOPS_DEVICE Vec<uint32_t, 4> shifted(Vec<uint32_t, 4> low, Vec<uint32_t, 4> high, int shift) {
  uint32_t words[8] = {low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = shift & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = shift & 4 ? words[i + 1] : words[i];
#pragma unroll
  for (int i = 0; i < 4; ++i) low[i] = __funnelshift_r(words[i], words[i + 1], shift % 4 * 8);
  return low;
}

// Unless it is `kPlain`, there is a mode, or a fill for each channel.
template <class U, bool kPlain>
struct Boxes {
  const U* x;
  int64_t x_units, depth, height, width;
  WideDivider pixel, planes, fan;
  Starts start;
  U fill;
  FillMode mode;
  const U* channel_fill;

  // Unit u of a row is x[origin + u], if it is in [begin, end).
  struct Row {
    int64_t origin, begin, end, channel, left;
  };

  JAXOPS_DEVICE Row row(const Place& p) const {
    int64_t image = p.plane;
    const int64_t channel = planes.peel(image);
    const int64_t left = start(image, 2), units = pixel.divisor();
    int64_t z = p.z + start(image, 0), y = p.y + start(image, 1);
    if (!kPlain && mode != FillMode::kConstant) z = fold(z, depth, mode), y = fold(y, height, mode);
    if (uint64_t(z) >= uint64_t(depth) || uint64_t(y) >= uint64_t(height))
      return {0, 0, 0, channel, 0};
    fan.peel(image);
    const int64_t plane = image * planes.divisor() + channel;
    return {(((plane * depth + z) * height + y) * width + left) * units, -left * units,
            (width - left) * units, channel, left};
  }

  JAXOPS_DEVICE U read(const Row& row, int64_t unit) const {
    U value = fill;
    if (unit >= row.begin && unit < row.end) {
      value = x[row.origin + unit];
    } else if constexpr (!kPlain) {
      int64_t column = unit;
      const int64_t within = pixel.peel(column), units = pixel.divisor();
      if (mode == FillMode::kConstant) return channel_fill[row.channel * units + within];
      value = x[row.origin + row.begin + fold(column + row.left, width, mode) * units + within];
    }
    return value;
  }
};

template <class U, bool kPlain>
__global__ void __launch_bounds__(kFlatThreads) crop_flat(Boxes<U, kPlain> boxes, Rows rows, U* y) {
  constexpr int N = kLanes<U>;
  const int64_t index = flat_thread() * N;
  if (index >= rows.units) return;
  const Place p = rows.at(index);
  if (N > 1 && p.unit + N <= rows.length.divisor()) {
    const auto row = boxes.row(p);
    if (kPlain && (p.unit >= row.end || p.unit + N <= row.begin))
      return store(y + index, splat<N>(boxes.fill));
    const int64_t from = row.origin + p.unit, aligned = from & -N;
    if (p.unit >= row.begin && p.unit + N <= row.end && aligned + 2 * N <= boxes.x_units) {
      const auto* words = reinterpret_cast<const uint32_t*>(boxes.x + aligned);
      const int shift = (from - aligned) * sizeof(U);
      return store(reinterpret_cast<uint32_t*>(y + index),
                   shifted(load<4>(words), load<4>(words + (shift ? 4 : 0)), shift));
    }
  }
  copy_units(rows, boxes, index, p, y);
}

template <class U, bool kPlain>
void crop(Device device, const Crop& c) {
  U fill;
  const uint64_t pattern[] = {c.fill, c.fill};
  std::memcpy(&fill, pattern, sizeof fill);
  const int64_t pixel = c.inner * c.x.item_size / sizeof(U), x_units = c.x.bytes() / sizeof(U);
  const Boxes<U, kPlain> boxes{c.x.as<U>(),
                               x_units,
                               c.n[0],
                               c.n[1],
                               c.n[2],
                               WideDivider(pixel),
                               WideDivider(c.planes),
                               WideDivider(c.fan),
                               c.start,
                               fill,
                               c.mode,
                               static_cast<const U*>(c.channel_fill)};
  const Rows rows(c.crops() * c.planes, c.m[0], c.m[1], c.m[2] * pixel);
  launch_kernel(device, crop_flat<U, kPlain>, flat_grid(ceil_div<int64_t>(rows.units, kLanes<U>)),
                boxes, rows, c.y.as<U>());
}

// Calls f(o) for each of the m outputs from `start` that `mode` folds to `cell` of n, in order.
template <class F>
JAXOPS_DEVICE void for_copies(int64_t cell, int64_t start, int64_t n, int64_t m, FillMode mode,
                              F&& f) {
  // Steps alternate between `step` and `both - step`.
  int64_t first = cell == 0 ? 0 : max(cell - start, int64_t{0}), step = 1, both = 2;
  if (mode == FillMode::kEdge || n == 1) {
    if (cell < n - 1) m = min(m, cell - start + 1);
  } else {
    const int64_t period = mode == FillMode::kWrap      ? n
                           : mode == FillMode::kReflect ? 2 * n - 2
                                                        : 2 * n;
    const int64_t mirrored = mode == FillMode::kWrap      ? cell
                             : mode == FillMode::kReflect ? -cell
                                                          : -1 - cell;
    const int64_t a = fold(cell - start, period, FillMode::kWrap);
    const int64_t b = fold(mirrored - start, period, FillMode::kWrap);
    first = min(a, b), step = a == b ? period : max(a, b) - first,
    both = a == b ? 2 * period : period;
  }
  for (int64_t o = first; o < m; o += step, step = both - step) f(o);
}

template <class T>
__global__ void __launch_bounds__(kFlatThreads)
    uncrop_cells(CropShape s, Cursor cursor, Starts start, FillMode mode, const T* crops,
                 T* images) {
  const int64_t index = flat_thread();
  const Element e = cursor.at(index);
  if (e.image >= s.images) return;
  double sum = 0;
  for (int64_t crop = e.image * s.fan; crop < (e.image + 1) * s.fan; ++crop) {
    for_copies(e.z, start(crop, 0), s.n[0], s.m[0], mode, [&](int64_t z) {
      for_copies(e.y, start(crop, 1), s.n[1], s.m[1], mode, [&](int64_t y) {
        const int64_t row = ((crop * s.planes + e.plane) * s.m[0] + z) * s.m[1] + y;
        for_copies(e.x, start(crop, 2), s.n[2], s.m[2], mode,
                   [&](int64_t x) { sum += crops[(row * s.m[2] + x) * s.inner + e.channel]; });
      });
    });
  }
  images[index] = sum;
}

}  // namespace
}  // namespace cuda

void launch(Device device, const Crop& c) {
  using namespace cuda;
  const bool plain = c.mode == FillMode::kConstant && !c.channel_fill;
  with_unit(c.inner * c.x.item_size,
            [&]<class U>(U) { (plain ? crop<U, true> : crop<U, false>)(device, c); });
}

void launch(Device device, const Uncrop& u) {
  using namespace cuda;
  const auto in = [&]<class T>(T) {
    launch_kernel(device, uncrop_cells<T>, flat_grid(u.y.size()), u, Cursor(u, u.n), u.start,
                  u.mode, u.x.as<T>(), u.y.as<T>());
  };
  u.x.type == DType::kF64 ? in(double{}) : in(float{});
}

}  // namespace jaxops
