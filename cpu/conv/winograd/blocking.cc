#include "cpu/conv/winograd/blocking.h"

#include "cpu/conv/product.h"

namespace jaxops::cpu::conv {
namespace {

constexpr int N = kLanes<float>;
constexpr int64_t kWidth = 64, kCachedWeightBytes = 2560 << 10, kMinTasks = 4;
// With cached weights, a block's inputs and products stay in L2. Without them a block has more
// tiles, which share each transform of the weights.
constexpr int64_t kCachedTiles = 3 * kTileMultiple, kCachedDepth = 128, kCachedBandTiles = 192;
constexpr int64_t kUncachedTiles = 16 * kTileMultiple, kUncachedDepth = 64;
// Neighbouring bands both copy the rows where they overlap.
constexpr int64_t kMinCopiedStrips = 4;

void add_term(Term term, int64_t max_depth, Phase& phase) {
  // Every term uses point 0.
  if (phase.blocks.empty() || phase.blocks.back().depths[0] + term.channels.size() > max_depth) {
    DepthBlock next;
    for (int p = 0; p < kPoints && !phase.blocks.empty(); ++p) {
      next.accumulates[p] = phase.blocks.back().accumulates[p] || phase.blocks.back().depths[p];
    }
    phase.blocks.push_back(next);
  }
  DepthBlock& block = phase.blocks.back();
  term.depth_offsets = block.depths;
  for (int y = 0; y <= term.row.taps; ++y) {
    for (int x = 0; x <= term.column.taps; ++x) {
      block.depths[get_point(term.row.taps, y) * kSide + get_point(term.column.taps, x)] +=
          term.channels.size();
    }
  }
  block.terms.push_back(term);
  phase.row_taps = std::max(phase.row_taps, term.row.taps);
  phase.column_taps = std::max(phase.column_taps, term.column.taps);
}

Phase make_phase(const Tiling& t, int64_t max_depth, int64_t row_phase, int64_t column_phase) {
  Phase phase{row_phase, column_phase, 1, 1, {}};
  const int64_t length = even_length(t.source_channels, max_depth, N);
  for (int kz = 0; kz < t.s.layers.taps; ++kz) {
    for (const Segment& row : t.rows.phases[row_phase]) {
      for (const Segment& column : t.columns.phases[column_phase]) {
        for (int64_t i = 0; i * length < t.source_channels; ++i) {
          add_term({kz, row, column, piece(i, length, t.source_channels), {}}, max_depth, phase);
        }
      }
    }
  }
  return phase;
}

}  // namespace

Blocking::Blocking(const Tiling& t)
    : total_depth(t.source_channels * t.s.layers.taps * (t.s.rows.taps + t.rows.segment_count) *
                  (t.s.columns.taps + t.columns.segment_count)) {
  const int64_t fitting = kCachedWeightBytes / sizeof(float) / total_depth;
  caches_weights = fitting >= std::min(t.target_channels, kWidth) && t.tiles > kUncachedTiles;
  const bool wide = caches_weights && fitting >= std::min(t.target_channels, 2 * kWidth);
  slab_channels = even_length(t.target_channels, wide ? 2 * kWidth : kWidth, kPanel<float>);
  slab_channels = std::min(slab_channels, t.target_channels);
  slabs = ceil_div(t.target_channels, slab_channels);
  padded_channels = round_up<int64_t>(slab_channels, N);
  block_depth = caches_weights ? kCachedDepth : kUncachedDepth;
  block_tiles = std::min(caches_weights ? kCachedTiles : kUncachedTiles, t.tiles);
  const int64_t shared = ceil_div(t.tiles, ceil_div(kMinTasks, t.s.groups * slabs));
  const int64_t band_tiles = std::min(std::max<int64_t>(shared, kRowsAtOnce),
                                      caches_weights ? kCachedBandTiles : kUncachedTiles);
  const int64_t min_strips =
      t.source.is_copied() ? std::min(ceil_div(t.strips, kMinTasks), kMinCopiedStrips) : 1;
  band_strips = even_length(t.strips, std::max(band_tiles * t.strips / t.tiles, min_strips));
}

Schedule::Schedule(const Tiling& t, const Blocking& b) {
  for (int64_t row = 0; row < std::ssize(t.rows.phases); ++row) {
    for (int64_t column = 0; column < std::ssize(t.columns.phases); ++column) {
      phases.push_back(make_phase(t, b.block_depth, row, column));
    }
  }
  int64_t offset = 0;
  for (Phase& phase : phases) {
    for (DepthBlock& block : phase.blocks) {
      if (!b.caches_weights) offset = 0;
      for (int p = 0; p < kPoints; ++p) {
        block.weight_offsets[p] = offset;
        offset += odd_step<float>(block.depths[p] * b.padded_channels);
      }
      weight_count = std::max(weight_count, offset);
    }
  }
}

}  // namespace jaxops::cpu::conv
