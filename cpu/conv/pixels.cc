#include "cpu/conv/pixels.h"

namespace jaxops::cpu::conv {
namespace {

// Of under 256 cells.
JAXOPS_INLINE int64_t count_cells(const uint8_t* cells, Range range) {
  uint64_t bytes = 0;
  for_words<true>(cells, range.begin, range.end, [&](int64_t, uint64_t word) { bytes += word; });
  return bytes * 0x0101010101010101 >> 56;
}

// The first input of an output's window, or the one after its `last`. A window that leaves the
// image along an axis stops at the edge there, so that neither bound falls as the output grows.
int64_t bound(const ConvShape& s, int64_t output, bool last) {
  int64_t outputs = s.out_plane(), inputs = s.in_plane(), at = output / outputs * inputs;
  for (const ConvAxis* a : {&s.layers, &s.rows, &s.columns}) {
    output %= outputs;
    outputs /= a->m, inputs /= a->n;
    const int i = a->input(output / outputs, last ? a->taps - 1 : 0);
    at += std::clamp(i, 0, a->n) * inputs;
    if (!a->inside(i)) return at;
  }
  return at + last;
}

}  // namespace

Mask::Mask(const Conv& c) : s_(c.shape), cells_(c.mask.as<uint8_t>()), total_(size()) {
  if (!cells_) return;
  counts_.resize(size() / kCellsPerCount + 1);
  for (int64_t i = 1; i < std::ssize(counts_); ++i) {
    counts_[i] =
        counts_[i - 1] + count_cells(cells_ + (i - 1) * kCellsPerCount, {0, kCellsPerCount});
  }
  total_ = before(size());
  if (full()) cells_ = nullptr;
}

bool Mask::prefers_dense(double relative_cost, bool scatters) const {
  if (full()) return relative_cost < 1;
  // Under a mask the direct sum cannot prefetch, and clears its result first. The overhead also
  // covers the estimates' error. Adding a vector at a scattered address costs several products.
  constexpr double kOverhead = 1.3, kProductsPerScatter = 10, kMaxScatterOverhead = 2.5;
  const double scatter_overhead =
      scatters ? std::min(1 + kProductsPerScatter / s_.group_out(), kMaxScatterOverhead) : 1;
  return relative_cost < std::min(kOverhead * scatter_overhead * total_ / size(), 1.0);
}

Conv Mask::convert_to_select(Conv call) const {
  if (!full()) call.y_select = call.mask;
  call.mask = {};
  return call;
}

int64_t Mask::before(int64_t output) const {
  if (!cells_) return output;
  const int64_t run = output / kCellsPerCount;
  return counts_[run] + count_cells(cells_, {run * kCellsPerCount, output});
}

void Mask::list(Range outputs, std::vector<Pixel>& pixels) const {
  pixels.resize(count(outputs));
  if (pixels.empty()) return;
  const ConvAxis layers = s_.layers, rows = s_.rows, columns = s_.columns;
  const int64_t first_row = outputs.begin / columns.m;
  int y = first_row % rows.m, z = first_row / rows.m % layers.m;
  int64_t image = outputs.begin / s_.out_plane() * s_.in_plane();
  Pixel* next = pixels.data();
  for (int64_t start = first_row * columns.m; start < outputs.end; start += columns.m) {
    const Range row{std::max(start, outputs.begin), std::min(start + columns.m, outputs.end)};
    const auto add = [&](int64_t i) JAXOPS_LAMBDA {
      *next++ = {i, image, layers.input(z, 0), rows.input(y, 0), columns.input(i - start, 0)};
    };
    if (cells_) {
      for_pixels<true>(cells_, row.begin, row.end, add);
    } else {
      for (int64_t i = row.begin; i < row.end; ++i) add(i);
    }
    if (++y == rows.m) y = 0, ++z;
    if (z == layers.m) z = 0, image += s_.in_plane();
  }
}

double estimate_cost_by_taps(const ConvShape& s) {
  constexpr double kPerTap = 6;  // as many channels
  double inside = 1;
  for (const ConvAxis& a : {s.layers, s.rows, s.columns}) {
    int64_t pairs = 0;
    for (int k = 0; k < a.taps; ++k) {
      const auto reaching = [&](int i) {
        return first_where({0, a.m}, [&](int o) { return a.input(o, k) >= i; });
      };
      pairs += reaching(a.n) - reaching(0);
    }
    inside *= double(pairs) / a.m / a.taps;
  }
  return inside * (s.group_in() + kPerTap) / s.group_in();
}

Range read_by(const ConvShape& s, Range outputs) {
  const int64_t begin = bound(s, outputs.begin, false);
  return {begin, std::max(begin, bound(s, outputs.end - 1, true))};
}

Range readers_of(const ConvShape& s, Range inputs) {
  const Range all{inputs.begin / s.in_plane() * s.out_plane(),
                  ceil_div(inputs.end, s.in_plane()) * s.out_plane()};
  const int64_t begin =
      first_where(all, [&](int64_t o) { return bound(s, o, true) > inputs.begin; });
  return {begin, first_where({begin, all.end},
                             [&](int64_t o) { return bound(s, o, false) >= inputs.end; })};
}

}  // namespace jaxops::cpu::conv
