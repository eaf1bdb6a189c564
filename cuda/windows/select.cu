// Static selection. A thread writes 16 bytes at a time, and gathers them through the L1 cache, in
// the widest units that divide a pixel.
#include "cuda/device/copy_rows.cuh"
#include "cuda/device/divider.cuh"

namespace jaxops {
namespace cuda {
namespace {

// `Axis::window(o).first`, with no division.
struct Picks {
  const Window* windows;
  int32_t n, loop_start, repeats, advance;
  Divider period;

  explicit Picks(const Axis& a)
      : windows(a.windows),
        n(a.n),
        loop_start(a.loop_start),
        repeats(a.repeats),
        advance(a.advance),
        period(a.period) {}

  JAXOPS_DEVICE int32_t operator()(int32_t o) const {
    const int32_t skipped = repeats ? min(period.quotient(max(o - loop_start, 0)), repeats) : 0;
    return __ldg(&windows[o - skipped * period.divisor()].first) + skipped * advance;
  }
};

template <class U>
struct Selection {
  const U* x;
  Picks deep, down, across;
  WideDivider pixel;  // in units

  JAXOPS_DEVICE const U* row(const Place& p) const {
    return x + ((p.plane * deep.n + deep(p.z)) * down.n + down(p.y)) * across.n * pixel.divisor();
  }

  JAXOPS_DEVICE int64_t offset(int64_t unit) const {
    if (pixel.divisor() == 1) return across(unit);
    const int64_t part = pixel.peel(unit);
    return across(unit) * pixel.divisor() + part;
  }

  JAXOPS_DEVICE U read(const U* row, int64_t unit) const { return row[offset(unit)]; }
};

// The rows of a strip. Narrow units have more offsets to repay.
template <class U>
constexpr int kStrip = sizeof(U) < 4 ? 8 : 4;

// For rows of whole vectors. A thread owns the same vector in a strip of rows, so it finds its
// offsets once, and reads nothing for a row that repeats the one before.
template <class U>
__global__ void __launch_bounds__(kFlatThreads, 1)
    select_strips(Selection<U> s, Rows rows, WideDivider vectors, int64_t row_count, U* y) {
  constexpr int N = kLanes<U>;
  int64_t strip = flat_thread();
  const int64_t unit = vectors.peel(strip) * N, first = strip * kStrip<U>;
  if (first >= row_count) return;
  const int count = min(row_count - first, int64_t{kStrip<U>});

  uint32_t offsets[N];
#pragma unroll
  for (int i = 0; i < N; ++i) offsets[i] = s.offset(unit + i);
  const U* sources[kStrip<U>];
  Place p = rows.at(first, unit);
#pragma unroll
  for (int r = 0; r < kStrip<U>; ++r, rows.next_row(p)) sources[r] = s.row(p);

  // Every load comes before the first store, which the compiler must assume may overlap them.
  uint4 bits[kStrip<U>];
#pragma unroll
  for (int r = 0; r < kStrip<U>; ++r) {
    if (r > 0 && (r >= count || sources[r] == sources[r - 1])) continue;
    Vec<U, N> v;
#pragma unroll
    for (int i = 0; i < N; ++i) v[i] = sources[r][offsets[i]];
    bits[r] = bit_cast<uint4>(v);
  }
  y += first * rows.length.divisor() + unit;
#pragma unroll
  for (int r = 0; r < kStrip<U> && r < count; ++r, y += rows.length.divisor()) {
    if (r > 0 && sources[r] == sources[r - 1]) bits[r] = bits[r - 1];
    store_global(y, bit_cast<Vec<U, N>>(bits[r]));
  }
}

// For any rows. A thread owns one vector of the flat result.
template <class U>
__global__ void __launch_bounds__(kFlatThreads) select_flat(Selection<U> s, Rows rows, U* y) {
  const int64_t index = flat_thread() * kLanes<U>;
  if (index < rows.units) copy_units(rows, s, index, rows.at(index), y);
}

}  // namespace
}  // namespace cuda

void launch(Device device, const Select& call) {
  using namespace cuda;
  const Axis* a = call.plan.axes;
  const int64_t pixel_bytes = call.plan.inner * call.x.item_size;
  with_unit(pixel_bytes, [&]<class U>(U) {
    constexpr int64_t N = kLanes<U>;
    const int64_t pixel = pixel_bytes / sizeof(U), length = a[2].m * pixel;
    const Selection<U> s{call.x.as<U>(), Picks(a[0]), Picks(a[1]), Picks(a[2]), WideDivider(pixel)};
    const Rows rows(call.plan.outer, a[0].m, a[1].m, length);
    if (length % N == 0 && a[2].n * pixel <= UINT32_MAX) {
      const int64_t row_count = rows.units / length;
      const Grid grid = flat_grid(ceil_div<int64_t>(row_count, kStrip<U>) * (length / N));
      launch_kernel(device, select_strips<U>, grid, s, rows, WideDivider(length / N), row_count,
                    call.y.as<U>());
    } else {
      launch_kernel(device, select_flat<U>, flat_grid(ceil_div(rows.units, N)), s, rows,
                    call.y.as<U>());
    }
  });
}

}  // namespace jaxops
