// RoIAlign. A first launch finds the samples of every bin. Forwards, a thread then owns some
// channels of one bin. Backwards, it owns some channels of one cell, and adds the boxes that reach
// it in their order, so there are no atomics. Both work their weights out as they go, which the
// thread's channels share.
#include "cuda/device/flat_grid.cuh"
#include "ffi/regions/align.h"

namespace jaxops {
namespace cuda {
namespace {

// Where a box lies along one axis. Only cells in [low, high] can have a weight.
template <class A>
struct alignas(16) Footprint {
  A low, high, start, bins_per_cell;

  // How far a sample reaches, and more for the rounding of positions as large as `a` and `b`.
  JAXOPS_DEVICE static A reach(A a, A b) {
    constexpr A kError = 4 * std::numeric_limits<A>::epsilon();
    return 1 + kError + kError * fabs(a) + kError * fabs(b);
  }

  JAXOPS_DEVICE bool meets(int32_t first, int32_t last) const {
    return low <= A(last) && high >= A(first);
  }
};

// For each box: two footprints, then the samples of its rows of bins, then those of its columns.
template <class A>
struct Table {
  static_assert(sizeof(Footprint<A>) == sizeof(Samples<A>));
  static constexpr int kFootprints = 2;
  Samples<A>* entries;
  int64_t pitch;
  BoxAxis y, x;
  BoxList boxes;

  JAXOPS_DEVICE Footprint<A>* footprints(int64_t box) const {
    return reinterpret_cast<Footprint<A>*>(entries + box * pitch);
  }
  JAXOPS_DEVICE Samples<A>* rows(int64_t box) const { return entries + box * pitch + kFootprints; }
  JAXOPS_DEVICE Samples<A>* columns(int64_t box) const { return rows(box) + y.bins; }
};

template <class A>
__global__ void __launch_bounds__(kFlatThreads, 1)
    align_samples(Table<A> table, int64_t count, WideDivider bins) {
  int64_t box = flat_thread();
  const int64_t entry = bins.peel(box);
  if (box >= count) return;
  const bool across = entry >= table.y.bins;
  const BoxAxis axis = across ? table.x : table.y;
  const int32_t bin = across ? entry - table.y.bins : entry;
  const A* own = table.boxes.template row<A>(box) + !across;
  const Span<A> span(axis, table.boxes.template image<A>(box) < 0 ? A(NAN) : own[0], own[2]);
  table.rows(box)[entry] = span.samples(bin, axis.n);
  if (bin > 0) return;
  const A end = span.start + span.bin * A(axis.bins), reach = Footprint<A>::reach(span.start, end);
  table.footprints(box)[across] = {span.grid > 0 ? fmin(span.start, end) - reach : A(INFINITY),
                                   fmax(span.start, end) + reach, span.start,
                                   1 / copysign(fmax(fabs(span.bin), A(kShortestStep)), span.bin)};
}

// The bins that may give weight to one cell: the transpose of `Cells`.
template <class A>
class Readers {
 public:
  JAXOPS_DEVICE Readers(const Footprint<A>& box, const Samples<A>* samples, const BoxAxis& axis,
                        int32_t cell)
      : samples_(samples), cell_(cell), n_(axis.n) {
    const A centre = (A(cell) - box.start) * box.bins_per_cell;
    const A reach = 1.001f * Footprint<A>::reach(box.low, box.high) * fabs(box.bins_per_cell);
    const bool all = !(fabs(centre) + reach < A(INFINITY)) || box.bins_per_cell == 0;
    first_ = all ? 0 : index_at(centre - reach, axis.bins);
    end_ = all ? axis.bins : index_at(centre + reach, axis.bins) + 1;
  }

  JAXOPS_DEVICE int32_t first() const { return first_; }
  JAXOPS_DEVICE int32_t after(int32_t bin) const { return bin + 1; }
  JAXOPS_DEVICE int32_t end() const { return end_; }
  JAXOPS_DEVICE A weight(int32_t bin) const { return Cells<A>(samples_[bin], n_).weight(cell_); }

 private:
  const Samples<A>* samples_;
  int32_t cell_, n_, first_, end_;
};

// How threads divide the channels of a pixel, in an array (planes, pixels, inner). Thread `lane` of
// a group owns up to G vectors of V elements: in successive planes, or if there is only one plane,
// `lanes` vectors apart.
template <int V, int G>
struct Channels {
  int64_t planes, inner;
  WideDivider lanes, groups;

  explicit Channels(const Align& a)
      : planes(a.planes),
        inner(a.inner),
        lanes(planes > 1 ? inner / V : ceil_div<int64_t>(inner / V, G)),
        groups(ceil_div<int64_t>(planes, G)) {}

  // Of the first vector, in image or box `outer`.
  JAXOPS_DEVICE int64_t offset(int64_t outer, int64_t group, int64_t lane, int64_t pixels) const {
    return (outer * planes + group * G) * pixels * inner + lane * V;
  }
  JAXOPS_DEVICE int64_t stride(int64_t pixels) const {
    return planes > 1 ? pixels * inner : lanes.divisor() * V;
  }
  JAXOPS_DEVICE int owned(int64_t group, int64_t lane) const {
    if (planes > 1) return min(planes - group * G, int64_t{G});
    int count = 0;
#pragma unroll
    for (int g = 0; g < G; ++g) count += (lane + g * lanes.divisor()) * V < inner;
    return count;
  }
};

// A thread's sums, of which the first `owned` are real.
template <class A, int V, int G>
struct Sums {
  int owned;
  Vec<A, V> sums[G] = {};

  // Adds the pixels of `from` with the products of two axes' weights. Columns go `kTaps` at a time,
  // so that their weights stay in registers and their loads are in flight together.
  template <int kTaps, class T, class Taps>
  JAXOPS_DEVICE void add(const Taps& rows, const Taps& columns, const T* from, int64_t width,
                         int64_t inner, int64_t stride) {
    const int64_t pitch = width * inner;
    int64_t steps[G];  // past the last real vector, a thread reads that one again
#pragma unroll
    for (int g = 0; g < G; ++g) steps[g] = g + 1 < owned ? stride : 0;
    for (int32_t x = columns.first(); x < columns.end();) {
      const T* tops[kTaps];
      A weights[kTaps] = {};
#pragma unroll
      for (int t = 0; t < kTaps; ++t) {
        tops[t] = from + x * inner;
        if (x < columns.end()) weights[t] = columns.weight(x), x = columns.after(x);
      }
      for (int32_t y = rows.first(); y < rows.end(); y = rows.after(y)) {
        const A row_weight = rows.weight(y);
        if (row_weight == 0) continue;
        Vec<T, V> values[kTaps][G] = {};
        const int64_t row = y * pitch;
#pragma unroll
        for (int t = 0; t < kTaps; ++t) {
          if (weights[t] == 0) continue;
          const T* at = tops[t] + row;
#pragma unroll
          for (int g = 0; g < G; at += steps[g++]) values[t][g] = load<V>(at);
        }
#pragma unroll
        for (int i = 0; i < kTaps * G; ++i) {
          const Vec<A, V> wide = convert<A>(values[i / G][i % G]);
#pragma unroll
          for (int v = 0; v < V; ++v) sums[i % G][v] += row_weight * weights[i / G] * wide[v];
        }
      }
    }
  }

  template <class T>
  JAXOPS_DEVICE void write(T* to, int64_t stride) const {
#pragma unroll
    for (int g = 0; g < G; ++g) {
      if (g < owned) store_global(to + g * stride, convert<T>(sums[g]));
    }
  }
};

// The blocks that a multiprocessor must hold, which leaves the sums room in its registers.
template <class A>
constexpr int kResident = sizeof(A) == 8 ? 1 : 2;

// Threads are numbered (stack, group, box, y, x, lane), so a group's planes stay in the L2 cache.
template <class T, class Bin, int V, int G, class A = SumOf<T>>
__global__ void __launch_bounds__(kFlatThreads, kResident<A>)
    align_bins(Table<A> table, Channels<V, G> c, int64_t stacks, WideDivider count,
               WideDivider height, WideDivider width, const T* maps, Bin* bins) {
  int64_t stack = flat_thread();
  const int64_t lane = c.lanes.peel(stack), x = width.peel(stack), y = height.peel(stack);
  const int64_t k = count.peel(stack), group = c.groups.peel(stack);
  if (stack >= stacks) return;
  const int64_t box = stack * count.divisor() + k, cells = int64_t{table.y.n} * table.x.n;
  const int64_t own = table.boxes.template image<A>(box);
  if (own == BoxList::kElsewhere) return;
  const int64_t image = stack * table.boxes.stack + max(own, int64_t{0});
  Sums<A, V, G> sums{c.owned(group, lane)};
  sums.template add<4>(
      Cells<A>(table.rows(box)[y], table.y.n), Cells<A>(table.columns(box)[x], table.x.n),
      maps + c.offset(image, group, lane, cells), table.x.n, c.inner, c.stride(cells));
  const int64_t pixels = height.divisor() * width.divisor();
  sums.write(bins + c.offset(box, group, lane, pixels) + (y * width.divisor() + x) * c.inner,
             c.stride(pixels));
}

// A warp owns a patch of 2^y_bits by 2^x_bits cells, and 2^lane_bits lanes of each.
struct Patches {
  int lane_bits, x_bits, y_bits;
  WideDivider chunks, across, down;

  Patches(const Align& a, int64_t lanes)
      : lane_bits(std::min<int>(std::bit_width(uint64_t(lanes - 1)), 5)),
        x_bits(std::min(5 - lane_bits, 3)),
        y_bits(5 - lane_bits - x_bits),
        chunks(ceil_div<int64_t>(lanes, 1 << lane_bits)),
        across(ceil_div<int64_t>(a.x.n, 1 << x_bits)),
        down(ceil_div<int64_t>(a.y.n, 1 << y_bits)) {}
};

// The warp tests 32 boxes at a time against its patch.
template <class T, int V, int G, class A = SumOf<T>>
__global__ void __launch_bounds__(kFlatThreads, kResident<A>)
    align_cells(Table<A> table, Channels<V, G> c, int64_t images, WideDivider per_stack, Patches p,
                const T* bins, T* maps) {
  const int me = threadIdx.x % kWarp;
  int64_t image = flat_thread() / kWarp;
  const int64_t lane = (p.chunks.peel(image) << p.lane_bits) + (me & ((1 << p.lane_bits) - 1));
  const int32_t left = p.across.peel(image) << p.x_bits, top = p.down.peel(image) << p.y_bits;
  const int64_t group = c.groups.peel(image);
  if (image >= images) return;
  const int32_t right = left + ((1 << p.x_bits) - 1), bottom = top + ((1 << p.y_bits) - 1);
  const int32_t x = left + (me >> p.lane_bits & (right - left)), y = top + (me >> (5 - p.y_bits));
  const bool real = lane < c.lanes.divisor() && x < table.x.n && y < table.y.n;
  int64_t stack = image;
  const int64_t own = per_stack.peel(stack), end = (stack + 1) * table.boxes.count;
  const int64_t pixels = int64_t{table.y.bins} * table.x.bins;

  Sums<A, V, G> sums{c.owned(group, lane)};
  for (int64_t first = end - table.boxes.count; first < end; first += kWarp) {
    const int64_t tested = min(first + me, end - 1);
    const Footprint<A>* mine = table.footprints(tested);
    const bool near = mine[0].meets(top, bottom) & mine[1].meets(left, right) & (first + me < end) &
                      (table.boxes.template image<A>(tested) == own);
    for (unsigned rest = __ballot_sync(kAllLanes, near); rest; rest &= rest - 1) {
      const int64_t box = first + __ffs(rest) - 1;
      const Footprint<A> down = table.footprints(box)[0], across = table.footprints(box)[1];
      if (!real || !down.meets(y, y) || !across.meets(x, x)) continue;
      sums.template add<2>(Readers<A>(down, table.rows(box), table.y, y),
                           Readers<A>(across, table.columns(box), table.x, x),
                           bins + c.offset(box, group, lane, pixels), table.x.bins, c.inner,
                           c.stride(pixels));
    }
  }
  if (!real) return;
  const int64_t cells = int64_t{table.y.n} * table.x.n;
  sums.write(maps + c.offset(image, group, lane, cells) + (int64_t{y} * table.x.n + x) * c.inner,
             c.stride(cells));
}

// A thread owns up to G vectors of V elements.
template <class T, class Bin, int V, int G>
void forward(Device device, const Align& a, const Table<SumOf<T>>& table) {
  const Channels<V, G> c(a);
  const int64_t threads =
      a.all_boxes() * c.groups.divisor() * a.y.bins * a.x.bins * c.lanes.divisor();
  launch_kernel(device, align_bins<T, Bin, V, G>, flat_grid(threads), table, c, a.stacks,
                WideDivider(a.boxes.count), WideDivider(a.y.bins), WideDivider(a.x.bins),
                a.maps.as<T>(), a.bins.as<Bin>());
}

template <class T, int V, int kForward, int kBackward>
void align(Device device, const Align& a, const Table<SumOf<T>>& table) {
  if (!a.transposed) return forward<T, T, V, kForward>(device, a, table);
  const Channels<V, kBackward> c(a);
  const Patches p(a, c.lanes.divisor());
  const int64_t warps =
      a.images() * c.groups.divisor() * p.down.divisor() * p.across.divisor() * p.chunks.divisor();
  launch_kernel(device, align_cells<T, V, kBackward>, flat_grid(warps * kWarp), table, c,
                a.images(), WideDivider(a.boxes.stack), p, a.bins.as<T>(), a.maps.as<T>());
}

// Shares the scratch equally among the boxes.
template <class A>
Table<A> tabulate(Device device, const Align& a) {
  Table<A> table{a.scratch.as<Samples<A>>(), 0, a.y, a.x, a.boxes};
  if (a.all_boxes() == 0) return table;
  const int64_t bins = int64_t{a.y.bins} + a.x.bins;
  table.pitch = a.scratch.bytes() / sizeof(Samples<A>) / a.all_boxes();
  require(table.pitch >= Table<A>::kFootprints + bins,
          "scratch must hold the samples of every box");
  launch_kernel(device, align_samples<A>, flat_grid(a.all_boxes() * bins), table, a.all_boxes(),
                WideDivider(bins));
  return table;
}

}  // namespace
}  // namespace cuda

void launch(Device device, const Align& a) {
  using namespace cuda;
  with_types(a, [&]<class T, class Bin>(T, Bin) {
    const auto table = tabulate<SumOf<T>>(device, a);
    constexpr int V = kLanes<Bin>;
    if constexpr (sizeof(T) == 1) {
      (a.inner % V == 0 ? forward<T, Bin, V, 2> : forward<T, Bin, 1, 4>)(device, a, table);
    } else if (a.inner % V == 0) {
      align<T, V, 2, sizeof(T) == 2 ? 2 : 4>(device, a, table);
    } else if (sizeof(T) == 8 || a.planes * a.inner <= 4) {
      align<T, 1, 4, 4>(device, a, table);
    } else if constexpr (sizeof(T) < 8) {
      align<T, 1, 8, 8>(device, a, table);
    }
  });
}

}  // namespace jaxops
