#include "cpu/sampling/narrow.h"

namespace jaxops::cpu {
namespace {

constexpr int N = kLanes<float>;

template <int kWords>
void gather_rows(const uint8_t* from, const int32_t* offsets, int count, int32_t (*rows)[kBlock]) {
  for (int i = 0; i < count; i += N) {
    const auto words = gather_words<kWords>(
        [&](int lane) JAXOPS_LAMBDA { return from + uint32_t(offsets[i + lane]); });
    unroll<kWords>([&](int j) JAXOPS_LAMBDA { store(rows[j] + i, words[j]); });
  }
}

}  // namespace

bool loads_fit(const Interpolation& c, int64_t plane, const int32_t (*offsets)[kBlock], int taps,
               int count, int bytes) {
  const int64_t size = c.cells * c.inner * c.image.item_size;
  const int64_t room = (c.images * c.planes - plane) * size - round_up(bytes, 8);
  if (room >= size) return true;
  Vec<int32_t> most = {};
  for (int t = 0; t < taps; t += taps_per_run(c)) {
    for (int i = 0; i < count; i += N) most = max(most, load(offsets[t] + i));
  }
  return !any_lane(most > int32_t(room));
}

void Runs::gather(const Interpolation& c, int64_t plane, const int32_t (&offsets)[kBlock],
                  int count, int bytes) {
  const uint8_t* from = c.image.as<uint8_t>() + plane * c.cells * c.inner * c.image.item_size;
  if (!loads_fit(c, plane, &offsets, 1, count, bytes)) {
    for (int i = 0; i < round_up(count, N); ++i) {
      int32_t run[2 * kMostNarrow] = {};
      std::memcpy(run, from + offsets[i], bytes);
      for (int j = 0; j < ceil_div(bytes, 4); ++j) words_[j][i] = run[j];
    }
    return;
  }
  for (int done = 0; done < bytes; done += 16) {
    (bytes - done > 8 ? gather_rows<4> : gather_rows<2>)(from + done, offsets, count,
                                                         words_ + done / 4);
  }
}

void read_rows(const Interpolation& c, const Span& span, int64_t plane, Rows rows) {
  constexpr decltype(&deinterleave<2, float>) kSplit[] = {deinterleave<1>, deinterleave<2>,
                                                          deinterleave<3>, deinterleave<4>};
  const Tile tile = values_tile(c, span, false, plane, 0, c.inner);
  alignas(64) float items[kBlock * kMostNarrow];
  const float* from = tile.in_place<float>();
  if (!from || span.count % N) {
    std::fill(items + span.count * c.inner, items + span.padded() * c.inner, 0);
    tile.read(items, c.inner), from = items;
  }
  kSplit[c.inner - 1](from, rows[0], kBlock, span.count);
}

void write_rows(const Interpolation& c, const Span& span, int64_t plane, Rows rows) {
  constexpr decltype(&interleave<2, float>) kJoin[] = {interleave<2>, interleave<3>, interleave<4>};
  const Tile tile = values_tile(c, span, false, plane, 0, c.inner);
  if (c.inner == 1) return tile.write(rows[0], 1);
  alignas(64) float items[kBlock * kMostNarrow];
  float* const in_place = span.count % N ? nullptr : tile.in_place<float>();
  kJoin[c.inner - 2](rows[0], kBlock, in_place ? in_place : items, span.count);
  if (!in_place) tile.write(items, c.inner);
}

}  // namespace jaxops::cpu
