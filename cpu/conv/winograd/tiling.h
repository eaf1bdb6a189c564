// Lays Winograd's tiles over the rows and columns of a convolution.
//
// Tiles are read from the *source* and give 2x2 pixels of the *target*: from the input to the
// output, or for the input's gradient the other way. Along each axis the taps are split into
// *segments* of up to three, so no window is ever padded with zero weights. The input's gradient at
// a stride has that many *phases*, each of which is every so many pixels with segments of its own.
#pragma once

#include <numeric>

#include "cpu/conv/stage.h"
#include "cpu/conv/winograd/transforms.h"

namespace jaxops::cpu::conv {

// Taps first_tap + j * tap_step of an axis, for j below `taps`. Tap j reads element j of a tile.
struct Segment {
  int taps;
  int64_t first_tap, tap_step;
  int64_t origin;  // in the source
};

// Element j of the tile at position i has the index i * stride + j * step + origin.
struct Lattice {
  int64_t size, stride, step;
};

struct TiledAxis {
  // Whether every phase has a tap.
  static bool is_supported(const ConvAxis& a, bool transposed) {
    return !transposed || (a.stride <= a.taps && std::gcd(a.stride, a.dilation) == 1);
  }

  TiledAxis(const ConvAxis& a, bool transposed)
      : spacing(a.dilation / std::gcd(a.stride, a.dilation)),
        source{a.n, a.stride, spacing * a.stride},
        target{a.m, 1, spacing},
        phases(transposed ? a.stride : 1) {
    if (transposed) std::swap(source, target);
    positions = ceil_div(target.size, target.stride);
    // Taps that are `tap_step` apart read consecutive elements of a tile.
    const int64_t tap_step = a.stride / std::gcd(a.stride, a.dilation);
    for (int64_t first = 0; first < std::min<int64_t>(tap_step, a.taps); ++first) {
      const int64_t length = ceil_div(a.taps - first, tap_step);
      const int64_t count = ceil_div<int64_t>(length, kMaxTaps);
      for (int64_t i = 0; i < count; ++i) {
        const Range part = share(i, count, length);
        const int taps = part.size();
        const int64_t tap = first + (transposed ? part.end - 1 : part.begin) * tap_step;
        const int64_t offset = a.input(0, tap);
        const int64_t phase = transposed ? (offset % a.stride + a.stride) % a.stride : 0;
        const int64_t origin = transposed ? (phase - offset) / a.stride : offset;
        phases[phase].push_back({taps, tap, transposed ? -tap_step : tap_step, origin});
        reach.begin = std::min(reach.begin, origin);
        reach.end = std::max(reach.end, origin + (taps - 1) * source.step + 1);
        ++segment_count;
      }
    }
  }

  // Tiles interleave, and `spacing` of them cover a period.
  int64_t period() const { return 2 * spacing; }
  int64_t periods() const { return ceil_div(positions, period()); }
  Range tiles_of(int64_t i) const {
    return {i * period(), std::min(i * period() + spacing, positions)};
  }
  int64_t tiles() const { return (periods() - 1) * spacing + tiles_of(periods() - 1).size(); }

  // Whether the second output of the tile at position i is past the edge.
  bool is_partial(int64_t i) const { return i + spacing >= positions; }

  int64_t spacing;  // the positions between the two outputs of a tile
  Lattice source, target;
  std::vector<std::vector<Segment>> phases;  // the index of a phase is its origin in the target
  int64_t positions;                         // in each phase
  int64_t segment_count = 0;
  Range reach{INT64_MAX, INT64_MIN};  // the sources that position 0 reads, in any phase
};

struct Tile {
  int64_t image, z, y, x;
};

// Tiles come in *strips*, each one period high, which are numbered through the batch.
struct Tiling {
  Tiling(const Conv& c, bool transposed)
      : s(c.shape),
        transposed(transposed),
        source(transposed ? Images::output(c) : Images::input(c)),
        target(transposed ? Images::input(c) : Images::output(c)),
        rows(s.rows, transposed),
        columns(s.columns, transposed),
        source_layers(transposed ? s.layers.m : s.layers.n),
        target_layers(transposed ? s.layers.n : s.layers.m),
        source_channels(source.channels / s.groups),
        target_channels(target.channels / s.groups),
        strips(s.images * target_layers * rows.periods()),
        tiles(s.images * target_layers * rows.tiles() * columns.tiles()) {}

  void list(Range some, std::vector<Tile>& found) const {
    found.clear();
    for (int64_t strip = some.begin; strip < some.end; ++strip) {
      Tile tile = first_of(strip);
      for (const int64_t end = rows.tiles_of(strip % rows.periods()).end; tile.y < end; ++tile.y) {
        for (int64_t i = 0, count = columns.periods(); i < count; ++i) {
          const Range across = columns.tiles_of(i);
          for (tile.x = across.begin; tile.x < across.end; ++tile.x) found.push_back(tile);
        }
      }
    }
  }

  // The pixels of the target that some strips own.
  Range targets(Range some) const {
    const auto start = [&](int64_t strip) {
      const Tile tile = first_of(strip);
      return get_row_start(get_target_grid(), tile.image, tile.z, tile.y * rows.target.stride);
    };
    return {start(some.begin), start(some.end)};
  }

  // The pixels of the source that they read under a layer of the kernel.
  Range sources(Range some, int kz) const {
    const Tile first = first_of(some.begin), last = first_of(some.end - 1);
    const int64_t top = first.y * rows.source.stride + rows.reach.begin;
    const int64_t bottom = (last.y + rows.period() - 1) * rows.source.stride + rows.reach.end;
    return {get_row_start(get_source_grid(), first.image, layer(first, kz), top),
            get_row_start(get_source_grid(), last.image, layer(last, kz), bottom)};
  }

  // Points at the pixels of a tile, and at `outside` for those that are not in the image.
  JAXOPS_INLINE void point_at_source(const View<float>& view, Tile tile, int kz, const Segment& row,
                                     const Segment& column, float* outside,
                                     PerPoint<float*>& pixels) const {
    tile.z = layer(tile, kz);
    point(get_source_grid(), view, tile, {row.origin, row.taps + 1},
          {column.origin, column.taps + 1}, outside, pixels);
  }
  JAXOPS_INLINE void point_at_target(const View<float>& view, const Tile& tile, int64_t row_phase,
                                     int64_t column_phase, float* outside,
                                     PerPoint<float*>& pixels) const {
    point(get_target_grid(), view, tile, {row_phase, 2}, {column_phase, 2}, outside, pixels);
  }

  const ConvShape s;
  const bool transposed;
  const Images source, target;
  const TiledAxis rows, columns;
  const int64_t source_layers, target_layers;
  const int64_t source_channels, target_channels;  // of one group
  const int64_t strips, tiles;

 private:
  struct Grid {
    int64_t layers;
    Lattice rows, columns;
  };
  struct Span {
    int64_t origin;
    int count;
  };

  Grid get_source_grid() const { return {source_layers, rows.source, columns.source}; }
  Grid get_target_grid() const { return {target_layers, rows.target, columns.target}; }

  Tile first_of(int64_t strip) const {
    const int64_t slice = strip / rows.periods();
    return {slice / target_layers, slice % target_layers, strip % rows.periods() * rows.period(),
            0};
  }

  // Layers have no stride where the tiling is transposed.
  int64_t layer(const Tile& tile, int kz) const {
    return transposed ? tile.z - s.layers.input(0, kz) : s.layers.input(tile.z, kz);
  }

  // The first pixel of a row, or the nearest in the image.
  static int64_t get_row_start(const Grid& grid, int64_t image, int64_t z, int64_t y) {
    const int64_t height = grid.rows.size, row = z * height + std::clamp<int64_t>(y, 0, height);
    const int64_t row_count = grid.layers * height;
    return (image * row_count + std::clamp<int64_t>(row, 0, row_count)) * grid.columns.size;
  }

  static JAXOPS_INLINE void point(const Grid grid, const View<float> view, const Tile tile,
                                  Span rows, Span columns, float* outside,
                                  PerPoint<float*>& pixels) {
    const int64_t height = grid.rows.size, width = grid.columns.size, step = grid.columns.step;
    const int64_t top = (tile.image * grid.layers + tile.z) * height;
    const int64_t x = tile.x * grid.columns.stride + columns.origin;
    const bool whole = x >= 0 && x + (columns.count - 1) * step < width;
    int64_t y = tile.y * grid.rows.stride + rows.origin;
    for (int i = 0; i < rows.count; ++i, y += grid.rows.step) {
      const bool inside =
          uint64_t(y) < uint64_t(height) && uint64_t(tile.z) < uint64_t(grid.layers);
      float** const row = &pixels[i * kSide];
      if (inside && whole) {
        float* const first = view.at((top + y) * width + x);
        JAXOPS_UNROLL for (int j = 0; j < kSide; ++j) row[j] = first + j * step * view.step;
        continue;
      }
      for (int j = 0; j < columns.count; ++j) {
        const int64_t column = x + j * step;
        const bool held = inside && uint64_t(column) < uint64_t(width);
        row[j] = held ? view.at((top + y) * width + column) : outside;
      }
    }
  }
};

}  // namespace jaxops::cpu::conv
