// Cuts the matrix products of a tiling into blocks that fit the cache.
//
// At each point, the products are (tiles, depth) times (depth, target channels). The depth holds
// the source's channels once for each layer of the kernel and each pair of segments that uses the
// point.
#pragma once

#include "cpu/conv/winograd/tiling.h"

namespace jaxops::cpu::conv {

// The rows of the matrix product's widest register block.
constexpr int64_t kTileMultiple = 6;

// Some channels of the source, under one layer of the kernel and one pair of segments.
struct Term {
  int kz;
  Segment row, column;
  Range channels;
  PerPoint<int64_t> depth_offsets;  // in its block
};

struct DepthBlock {
  std::vector<Term> terms;
  PerPoint<int64_t> depths{};
  PerPoint<bool> accumulates{};        // whether an earlier block of the phase uses the point
  PerPoint<int64_t> weight_offsets{};  // of the transformed weights
};

struct Phase {
  int64_t row, column;
  int row_taps = 1, column_taps = 1;  // of its longest segments
  std::vector<DepthBlock> blocks;
};

// A task is a *band* of strips under a *slab*, which is some of a group's channels in the target.
// A thread caches the transformed weights of its slab if they are small, and otherwise transforms
// each block again for each set of tiles.
struct Blocking {
  explicit Blocking(const Tiling& t);

  int64_t total_depth;  // over all points and phases
  bool caches_weights;
  int64_t slab_channels, slabs, padded_channels;
  int64_t block_depth, block_tiles, band_strips;
};

// The order of all products, and the number of floats that their transformed weights need.
struct Schedule {
  Schedule(const Tiling& t, const Blocking& b);

  std::vector<Phase> phases;
  int64_t weight_count = 0;
};

}  // namespace jaxops::cpu::conv
