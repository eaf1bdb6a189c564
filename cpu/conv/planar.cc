// The result for channels-first images with narrow groups, where turning the image channels-last
// would cost more than the arithmetic. Vectors run along the width, and those with no active pixel
// are skipped. A task owns a band of rows of some groups, and pads a copy of what it reads.
#include "cpu/conv/strategies.h"
#include "cpu/simd/sums.h"

namespace jaxops::cpu::conv {
namespace {

constexpr int kVectorsAtOnce = 8;
constexpr int64_t kPaddedBytes = 16 << 10;  // of one group, which stay in L1
constexpr int64_t kPlanesPerTask = 16;
constexpr int kMostExtent = 64;  // the padded copy spans the whole window, with any gaps

// Where a vector of outputs starts: in the padded copy, and in the band of the result.
struct Place {
  int64_t in, out;
};

template <int Stride, class A>
JAXOPS_INLINE Vec<A> load_strided(const A* from) {
  if constexpr (Stride == 1) return load(from);
  return shuffle<kLanes<A>>(load(from), load(from + kLanes<A>), [](int i) { return 2 * i; });
}

// An inactive pixel gets zero if it `overwrites`, and otherwise keeps its value.
template <int Stride, class A>
void convolve_plane(std::span<const Place> places, const A* padded, std::span<const int64_t> taps,
                    const A* weights, int64_t weight_step, A bias, const uint8_t* mask,
                    bool overwrites, A* y) {
  for (const Place* p = places.data(); p < places.data() + places.size(); p += kVectorsAtOnce) {
    Vec<A> sums[kVectorsAtOnce];
    unroll<kVectorsAtOnce>([&](auto v) JAXOPS_LAMBDA { sums[v] = splat<Vec<A>>(bias); });
    const A* weight = weights;
    for (size_t first = 0; first < taps.size(); first += kLongestFloatSum) {
      Vec<A> block[kVectorsAtOnce] = {};
      for (const int64_t tap :
           taps.subspan(first, min<size_t>(taps.size() - first, kLongestFloatSum))) {
        const Vec<A> w = splat<Vec<A>>(*weight);
        const A* from = padded + tap;
        unroll<kVectorsAtOnce>(
            [&](auto v) JAXOPS_LAMBDA { block[v] += w * load_strided<Stride>(from + p[v].in); });
        weight += weight_step;
      }
      unroll<kVectorsAtOnce>([&](auto v) JAXOPS_LAMBDA { sums[v] += block[v]; });
    }
    unroll<kVectorsAtOnce>([&](auto v) JAXOPS_LAMBDA {
      const int64_t at = p[v].out;
      const Vec<A> inactive = overwrites ? Vec<A>{} : load(y + at);
      store(y + at, !mask ? sums[v] : load_as<A>(mask + at) != 0 ? sums[v] : inactive);
    });
  }
}

// Lists the vectors with an active pixel. The last of a row overlaps the one before, and the last
// of all is repeated to make up whole blocks.
template <int N>
void list_places(const ConvShape& s, const uint8_t* mask, int64_t rows, int64_t pitch,
                 std::vector<Place>& places) {
  places.clear();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t next = 0; next < s.columns.m; next += N) {
      const int64_t x = std::min<int64_t>(next, s.columns.m - N), out = row * s.columns.m + x;
      if (!mask || any(load<N>(mask + out)))
        places.push_back({row * s.rows.stride * pitch + x * s.columns.stride, out});
    }
  }
  while (places.size() % kVectorsAtOnce) places.push_back(places.back());
}

template <class A>
void forward(Device device, const Conv& c, bool full) {
  const ConvShape& s = c.shape;
  const ConvAxis &rows = s.rows, &columns = s.columns;
  const int group_in = s.group_in(), group_out = s.group_out();
  const int64_t pitch = int64_t{columns.m} * columns.stride + columns.extent();
  const int64_t fitting = kPaddedBytes / sizeof(A) / (pitch * group_in * rows.stride);
  const int64_t bands = ceil_div<int64_t>(rows.m, std::max<int64_t>(fitting, 2 * rows.extent()));
  const int64_t band_rows = ceil_div<int64_t>(rows.m, bands);
  const int64_t padded_plane = ((band_rows - 1) * rows.stride + rows.extent()) * pitch;
  const int64_t groups_per_task = ceil_div<int64_t>(kPlanesPerTask, group_out);
  const int64_t chunks = ceil_div<int64_t>(s.groups, groups_per_task);

  std::vector<int64_t> taps;  // in the order of the kernel's rows
  for (int k = 0; k < s.depth(); ++k) {
    const int tap = k / group_in;
    taps.push_back(k % group_in * padded_plane + tap / columns.taps * rows.dilation * pitch +
                   tap % columns.taps * columns.dilation);
  }
  const Scratch<A> weights = read_weights<A>(c);
  const std::vector<A> bias = read_bias<A>(c);
  const Images planes{c.y, s.out_plane(), 1, false};
  const auto convolve = columns.stride == 1 ? convolve_plane<1, A> : convolve_plane<2, A>;

  if (c.base.data != c.y.data) prepare_result(c.y);
  parallel(device, s.images * bands * chunks, c.y.bytes() * (1 + s.depth() / 8), [&](Tasks& tasks) {
    Stage<A> stage(planes);
    std::vector<A> padded(group_in * padded_plane);
    std::vector<Place> places;
    tasks.for_each([&](int64_t task) {
      const int64_t image = task / bands / chunks, chunk = task / bands % chunks;
      const int64_t top = std::min<int64_t>(task % bands * band_rows, rows.m),
                    count = std::min(band_rows, rows.m - top);
      const uint8_t* mask =
          full ? nullptr : c.mask.as<uint8_t>() + (image * rows.m + top) * columns.m;
      list_places<kLanes<A>>(s, mask, count, pitch, places);
      // Computing a few more vectors costs less than clearing the result first.
      const int64_t vectors = count * ceil_div(columns.m, kLanes<A>);
      const bool overwrites = full || (!c.base.data && 4 * std::ssize(places) > 3 * vectors);
      if (mask && overwrites) list_places<kLanes<A>>(s, nullptr, count, pitch, places);

      // The part of the copy that is not padding.
      const int64_t first_row = top * rows.stride - rows.low;
      const int64_t above = std::max<int64_t>(-first_row, 0);
      const int64_t height = std::min(padded_plane / pitch, rows.n - first_row) - above;
      const int64_t width = std::min<int64_t>(columns.n, pitch - columns.low);
      if (!places.empty() && height < padded_plane / pitch)
        std::fill(padded.begin(), padded.end(), A{});

      const int64_t last_group = std::min<int64_t>((chunk + 1) * groups_per_task, s.groups);
      for (int64_t g = chunk * groups_per_task; g < last_group; ++g) {
        for (int i = 0; i < group_in && !places.empty() && height > 0 && width > 0; ++i) {
          const int64_t row =
              (image * s.in_channels + g * group_in + i) * rows.n + first_row + above;
          read_block(c.x, {row * columns.n, columns.n, height, width}, false,
                     &padded[i * padded_plane + above * pitch + columns.low], pitch);
        }
        for (int64_t channel = g * group_out; channel < (g + 1) * group_out; ++channel) {
          const int64_t row = (image * s.out_channels + channel) * rows.m + top;
          const Range band{row * columns.m, (row + count) * columns.m};
          if (places.empty()) {
            planes.fill(band, {0, 1}, c.base);
            continue;
          }
          const View<A> y =
              overwrites ? stage.place(band, {0, 1}) : stage.start(band, {0, 1}, c.base);
          convolve(places, padded.data(), taps, &weights[channel], s.out_channels, bias[channel],
                   mask, overwrites, y.data);
          stage.write();
        }
      }
    });
  });
}

}  // namespace

bool run_planar(Device device, Pass pass, const Conv& c, const Mask& mask) {
  const ConvShape& s = c.shape;
  const bool planes = s.channels_first || (s.in_channels == 1 && s.out_channels == 1);
  if (pass != Pass::kForward || !planes || s.layered() || !s.narrow() || c.x.type == DType::kF64 ||
      s.columns.m < kLanes<float> || std::max(s.rows.stride, s.columns.stride) > 2 ||
      std::max(s.rows.extent(), s.columns.dilation == 1 ? 1 : s.columns.extent()) > kMostExtent) {
    return false;
  }
  forward<float>(device, c, mask.full());
  return true;
}

}  // namespace jaxops::cpu::conv
