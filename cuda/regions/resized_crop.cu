// Resized crops. A first launch writes the window and the weights of each output along each axis of
// each crop. A thread then owns one element of the result, and sums its taps straight from global
// memory. Neighbouring threads have neighbouring channels and columns, so their accesses coalesce.
// Backwards, it owns one element of the image, and adds the crops that read it in their order.
#include "cuda/device/sums.cuh"
#include "cuda/regions/cursor.cuh"
#include "ffi/regions/resized_crop.h"
#include "ffi/select.h"

namespace jaxops {
namespace cuda {
namespace {

// One output reads the cells [first, end), which never go back. They are none if it is only fill.
// Weights are floats, or in fixed point integers of kFixedBits.
template <class W>
struct Entry {
  int32_t first, end, offset;
  W outside;  // the weight of its taps on the fill
};

// Each crop's share of the scratch holds its entries, and then its weights, axis by axis.
template <class W>
struct Table {
  char* memory;
  int64_t pitch, weights_at;
  int64_t first_entry[4], first_weight[4];

  explicit Table(const ResizedCrop& c)
      : memory(c.scratch.as<char>()), first_entry{0}, first_weight{0} {
    pitch = c.crops() ? c.scratch.bytes() / c.crops() / 16 * 16 : 0;
    for (int i = 0; i < 3; ++i) {
      first_entry[i + 1] = first_entry[i] + c.m[i];
      first_weight[i + 1] = first_weight[i] + c.most_weights[i];
    }
    weights_at = first_entry[3] * sizeof(Entry<W>);
    require(c.crops() == 0 || weights_at + first_weight[3] * int64_t{sizeof(W)} <= pitch,
            "scratch must hold the weights of every crop");
  }

  template <int kAxis>
  JAXOPS_DEVICE Entry<W>* entries(int64_t crop) const {
    return reinterpret_cast<Entry<W>*>(memory + crop * pitch) + first_entry[kAxis];
  }
  template <int kAxis>
  JAXOPS_DEVICE W* weights(int64_t crop) const {
    return reinterpret_cast<W*>(memory + crop * pitch + weights_at) + first_weight[kAxis];
  }
};

// Where one axis's part of the table lies, for the kernel that writes it.
template <class W>
struct AxisTable {
  char *entries, *weights;
  int64_t pitch, room, cells, outputs;
  int axis;
};

// A warp has outputs of one crop, and finds its bits after the point together.
template <class W>
__global__ void __launch_bounds__(kFlatThreads, 1)
    resized_weights(AxisTable<W> table, Placements place, Rule rule, int64_t crops,
                    WideDivider threads) {
  int64_t crop = flat_thread();
  const int64_t y = threads.peel(crop);
  if (crop >= crops) return;
  Entry<W>* const entries = reinterpret_cast<Entry<W>*>(table.entries + crop * table.pitch);
  if (place.misses(crop, table.axis, table.cells)) {
    if (y < table.outputs) entries[y] = {};
    return;
  }
  const Placement p = place(crop, table.axis);
  const Resampler resampler = place.resampler(rule, crop, table.axis, table.cells);
  int bits = kFixedBits;
  if (std::is_integral_v<W> && rule.fixed == FixedPoint::kShort) {
    bits = bits_for_peak(resampler.peak(threadIdx.x % kWarp, kWarp));
    for (int flip = 1; flip < kWarp; flip *= 2)
      bits = min(bits, __shfl_xor_sync(kAllLanes, bits, flip));
  }
  if (y >= table.outputs) return;

  const int64_t o = y + p.offset;
  const Reach taps = resampler.taps(min(max(o, int64_t{0}), p.scaled - 1));
  const bool after = o >= p.scaled || (o >= 0 && resampler.is_after_image(taps));
  if (after || o < 0 || resampler.is_before_image(taps)) {
    const int32_t edge = after ? table.cells : 0;
    entries[y] = {edge, edge, 0, 0};
    return;
  }
  // The outputs that have rows are consecutive, and no more than there is room for.
  const int64_t length = resampler.longest_row();
  if (length > table.room) {  // only a malformed call has so little
    entries[y] = {};
    return;
  }
  const int64_t offset = y % (table.room / length) * length;
  const double unit = std::is_integral_v<W> ? 1 << bits : 0;
  const double worth = std::is_integral_v<W> ? 1 << (kFixedBits - bits) : 1;
  const Weights row = resampler.row(taps, [](double) {});
  W* const weights = reinterpret_cast<W*>(table.weights + crop * table.pitch) + offset;
  for (int64_t i = row.first; i < row.end; ++i) {
    const double share = resampler.weight(row, i) / row.total;
    weights[i - row.first] = unit ? in_units(share, unit) * worth : share;
  }
  const double outside = resampler.outside(row, false, unit) + resampler.outside(row, true, unit);
  entries[y] = {int32_t(row.first + p.start), int32_t(row.end + p.start), int32_t(offset),
                W(outside * worth)};
}

// A sum in which a weight of zero passes nothing, and which does not drift.
template <class W>
class Total {
 public:
  template <class F>
  JAXOPS_DEVICE void add(W weight, F&& value) {
    if (weight == 0) return;
    part_ += weight * value();
    if constexpr (std::is_floating_point_v<W>) {
      if (++terms_ % 64 == 0) carry(total_, part_);
    }
  }

  // Clips to [0, ceiling] unless that is 0.
  JAXOPS_DEVICE W result(W ceiling = 0) const {
    W sum = total_ + part_;
    if constexpr (std::is_integral_v<W>) sum = (sum + (1 << (kFixedBits - 1))) >> kFixedBits;
    return ceiling == 0 ? sum : min(max(sum, W{0}), ceiling);
  }

 private:
  W total_ = 0, part_ = 0;
  uint32_t terms_ = 0;
};

// One output's taps along one axis, `pitch` elements apart.
template <class W>
struct Line {
  Entry<W> entry;
  const W* weights;
  int64_t pitch;

  // value(offset) gives the tap that lies `offset` elements along the axis.
  template <class F>
  JAXOPS_DEVICE W sum(W fill, W ceiling, F&& value) const {
    Total<W> total;
    total.add(entry.outside, [&] { return fill; });
    for (int32_t cell = entry.first; cell < entry.end; ++cell) {
      total.add(weights[entry.offset + (cell - entry.first)], [&] { return value(cell * pitch); });
    }
    return total.result(ceiling);
  }
};

// What a thread of the forward pass reads.
template <class W>
struct Source {
  CropShape s;
  Cursor cursor;
  WideDivider fan;
  Table<W> table;

  template <int kAxis>
  JAXOPS_DEVICE Line<W> line(int64_t crop, int32_t output) const {
    const int64_t pitch = (kAxis < 1 ? s.n[1] : 1) * (kAxis < 2 ? s.n[2] : 1) * s.inner;
    return {table.template entries<kAxis>(crop)[output], table.template weights<kAxis>(crop),
            pitch};
  }

  // The first cell of an element's plane and channel.
  JAXOPS_DEVICE int64_t origin(Element e) const {
    fan.peel(e.image);
    return (e.image * s.planes + e.plane) * s.n[0] * s.n[1] * s.n[2] * s.inner + e.channel;
  }
};

template <class W>
JAXOPS_DEVICE bool is_fill(const Line<W>& z, const Line<W>& y, const Line<W>& x) {
  return z.entry.first >= z.entry.end || y.entry.first >= y.entry.end ||
         x.entry.first >= x.entry.end;
}

template <class T, class Out, class W>
__global__ void __launch_bounds__(kFlatThreads, 1)
    resized_sums(Source<W> source, Placements place, W ceiling, bool reorders, const T* x_fill,
                 const Out* y_fill, const T* images, Out* crops) {
  const int64_t index = flat_thread();
  const Element e = source.cursor.at(index);
  if (e.image >= source.s.crops()) return;
  const int64_t channel = e.plane * source.s.inner + e.channel;
  const Line<W> z = source.template line<0>(e.image, e.z),
                y = source.template line<1>(e.image, e.y);
  const Line<W> x = source.template line<2>(e.image, e.x);
  if (is_fill(z, y, x)) {
    crops[index] = y_fill[channel];
    return;
  }
  const bool rows_first = ceiling != 0 && reorders && place.favours_rows(e.image);
  const Line<W> first = rows_first ? y : x, second = rows_first ? x : y;
  const T* const plane = images + source.origin(e);
  const W fill = convert<W>(x_fill[channel]);
  crops[index] = convert<Out>(z.sum(fill, ceiling, [&](int64_t i) {
    return second.sum(fill, ceiling, [&](int64_t j) {
      return first.sum(fill, ceiling, [&](int64_t k) { return convert<W>(plane[i + j + k]); });
    });
  }));
}

template <class U>
__global__ void __launch_bounds__(kFlatThreads)
    resized_picks(Source<float> source, const U* fill, const U* images, U* crops) {
  const int64_t index = flat_thread();
  const Element e = source.cursor.at(index);
  if (e.image >= source.s.crops()) return;
  const Line<float> z = source.line<0>(e.image, e.z), y = source.line<1>(e.image, e.y);
  const Line<float> x = source.line<2>(e.image, e.x);
  const int64_t cell = z.entry.first * z.pitch + y.entry.first * y.pitch + x.entry.first * x.pitch;
  crops[index] = is_fill(z, y, x) ? fill[e.plane * source.s.inner + e.channel]
                                  : images[source.origin(e) + cell];
}

// The outputs of one axis that read a cell.
template <class W>
class Readers {
 public:
  JAXOPS_DEVICE Readers(const Entry<W>* entries, const W* weights, int32_t outputs, int32_t cell)
      : entries_(entries), weights_(weights), outputs_(outputs), cell_(cell) {
    for (int32_t end = outputs; first_ < end;) {
      const int32_t middle = first_ + (end - first_) / 2;
      entries[middle].end <= cell ? first_ = middle + 1 : end = middle;
    }
  }

  template <class F>
  JAXOPS_DEVICE W sum(F&& value) const {
    Total<W> total;
    for (int32_t o = first_; o < outputs_ && entries_[o].first <= cell_; ++o) {
      total.add(weights_[entries_[o].offset + (cell_ - entries_[o].first)],
                [&] { return value(o); });
    }
    return total.result();
  }

 private:
  const Entry<W>* entries_;
  const W* weights_;
  int32_t outputs_, cell_, first_ = 0;
};

template <class T, class W = SumOf<T>>
__global__ void __launch_bounds__(kFlatThreads, 1)
    resized_spreads(CropShape s, Cursor cursor, Table<W> table, const T* crops, T* images) {
  const int64_t index = flat_thread();
  const Element e = cursor.at(index);
  if (e.image >= s.images) return;
  Total<W> total;
  for (int64_t crop = e.image * s.fan; crop < (e.image + 1) * s.fan; ++crop) {
    const Readers<W> deep(table.template entries<0>(crop), table.template weights<0>(crop), s.m[0],
                          e.z);
    const Readers<W> down(table.template entries<1>(crop), table.template weights<1>(crop), s.m[1],
                          e.y);
    const Readers<W> across(table.template entries<2>(crop), table.template weights<2>(crop),
                            s.m[2], e.x);
    const int64_t plane = crop * s.planes + e.plane;
    const W own = deep.sum([&](int32_t z) {
      return down.sum([&](int32_t y) {
        const T* row = crops + ((plane * s.m[0] + z) * s.m[1] + y) * s.m[2] * s.inner + e.channel;
        return across.sum([&](int32_t x) { return convert<W>(row[x * s.inner]); });
      });
    });
    total.add(1, [&] { return own; });
  }
  images[index] = convert<T>(total.result());
}

template <class W>
Table<W> tabulate(Device device, const ResizedCrop& c) {
  const Table<W> t(c);
  for (int i = 0; i < 3 && c.crops() > 0; ++i) {
    const AxisTable<W> axis{t.memory + t.first_entry[i] * sizeof(Entry<W>),
                            t.memory + t.weights_at + t.first_weight[i] * sizeof(W),
                            t.pitch,
                            t.first_weight[i + 1] - t.first_weight[i],
                            c.n[i],
                            c.m[i],
                            i};
    const int64_t threads = round_up<int64_t>(c.m[i], kWarp);
    launch_kernel(device, resized_weights<W>, flat_grid(c.crops() * threads), axis, c.place, c.rule,
                  c.crops(), WideDivider(threads));
  }
  return t;
}

template <class W>
Source<W> source(Device device, const ResizedCrop& c) {
  return {c, Cursor(c, c.m), WideDivider(c.fan), tabulate<W>(device, c)};
}

template <class T, class Out, class W = SumOf<T>>
void sums(Device device, const ResizedCrop& c) {
  launch_kernel(device, resized_sums<T, Out, W>, flat_grid(c.y.size()), source<W>(device, c),
                c.place, W(c.ceiling), c.reorders, static_cast<const T*>(c.x_fill),
                static_cast<const Out*>(c.y_fill), c.x.as<T>(), c.y.as<Out>());
}

}  // namespace
}  // namespace cuda

void launch(Device device, const ResizedCrop& c) {
  using namespace cuda;
  if (c.transposed) {
    with_float(c.x.type, [&]<class T>(T) {
      launch_kernel(device, resized_spreads<T>, flat_grid(c.y.size()), c, Cursor(c, c.n),
                    tabulate<SumOf<T>>(device, c), c.x.as<T>(), c.y.as<T>());
    });
  } else if (c.rule.picks()) {
    with_bits(c.x.item_size, [&]<class U>(U) {
      launch_kernel(device, resized_picks<U>, flat_grid(c.y.size()), source<float>(device, c),
                    static_cast<const U*>(c.y_fill), c.x.as<U>(), c.y.as<U>());
    });
  } else if (c.rule.fixed != FixedPoint::kNo) {
    sums<uint8_t, uint8_t, int32_t>(device, c);
  } else {
    with_number(c.x.type, [&]<class T>(T) {
      if constexpr (sizeof(T) == 1) {
        if (c.y.type == DType::kF32) return sums<T, float>(device, c);
        if (c.y.type == DType::kBF16) return sums<T, BF16>(device, c);
        if (c.y.type == DType::kF16) return sums<T, F16>(device, c);
      }
      sums<T, T>(device, c);
    });
  }
}

}  // namespace jaxops
