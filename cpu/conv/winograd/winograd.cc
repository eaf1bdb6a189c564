// The result and the input's gradient by Winograd's minimal filtering, in which a 3x3 window takes
// 4 multiplications for each output. A task transforms a few dozen tiles and a block of the weights
// in its own cache, multiplies them at each of the 16 points, and transforms the products back.
//
// The kernel's gradient is left to the direct sum. Its transform would mix into each tap the inputs
// that only other taps read, and the cotangents that are its weights often hold zeros.
#include "cpu/conv/partial_sums.h"
#include "cpu/conv/product.h"
#include "cpu/conv/strategies.h"
#include "cpu/conv/winograd/blocking.h"
#include "cpu/conv/winograd/locality.h"

namespace jaxops::cpu::conv {
namespace {

constexpr int N = kLanes<float>;

// A matrix at each point.
struct Planes {
  Planes(int64_t rows, int64_t step)
      : plane(odd_step<float>(rows * step)),
        data(kPoints * plane),
        rows(row_pointers(data.data(), rows, step)) {}

  const int64_t plane;
  const Scratch<float> data;
  const std::vector<float*> rows;
};

// The last point along an axis serves only a tile's second output, which may lie past the edge.
// This orders some tiles so that those which need any one point are neighbours.
class TileRanges {
 public:
  TileRanges(const Tiling& t, std::span<Tile> tiles) {
    const auto low = [&](const Tile& tile) { return t.rows.is_partial(tile.y); };
    const auto right = [&](const Tile& tile) { return t.columns.is_partial(tile.x); };
    const auto first = tiles.begin(),
               at_right = std::partition(first, tiles.end(), std::not_fn(right));
    const int64_t whole = std::partition(first, at_right, low) - first;
    const int64_t corner = std::partition(at_right, tiles.end(), std::not_fn(low)) - first;
    ranges_[0][0] = {0, std::ssize(tiles)}, ranges_[0][1] = {0, at_right - first};
    ranges_[1][0] = {whole, corner}, ranges_[1][1] = {whole, at_right - first};
  }

  Range operator[](int point) const {
    return ranges_[point / kSide == kSide - 1][point % kSide == kSide - 1];
  }

 private:
  Range ranges_[2][2];
};

// The target that a band is about to write, and the next band's source.
Ahead look_ahead(const Tiling& t, Range strips) {
  constexpr int64_t kMaxBytes = 400 << 10;  // or the band's own points would be evicted
  const Range next{strips.end, std::min(strips.end + strips.size(), t.strips)};
  Ahead ahead;
  const auto add = [&](const Images& images, Range pixels) {
    if (images.staged() || pixels.size() * images.channels * 4 > kMaxBytes) return;
    ahead.add(images.buffer.as<float>(), pixels.begin * images.channels,
              pixels.size() * images.channels);
  };
  if (next.size() > 0) add(t.source, t.sources(next, t.transposed ? 0 : t.s.layers.taps - 1));
  add(t.target, t.targets(strips));
  return ahead;
}

// One thread's share of the result or of the input's gradient.
class Convolver {
 public:
  Convolver(const Conv& c, const Tiling& t, const Blocking& b, const Schedule& schedule,
            const float* bias)
      : c_(c),
        t_(t),
        b_(b),
        schedule_(schedule),
        bias_(bias),
        inputs_(b.block_tiles, b.block_depth + N),
        products_(b.block_tiles, b.padded_channels + N),
        weights_(schedule.weight_count),
        tap_step_(odd_step<float>(kWeightRows * b.padded_channels)),
        taps_(kMaxTaps * kMaxTaps * tap_step_),
        zeros_(b.block_depth),
        discarded_(b.padded_channels),
        target_stage_(t.target) {
    // The output transform also reads the points that a partial tile does not need.
    std::fill_n(products_.data.data(), kPoints * products_.plane, 0.0f);
    for (int kz = 0; kz < t.s.layers.taps; ++kz) source_stages_.emplace_back(t.source);
  }

  // Slabs are numbered through the groups. Returns whether every value is finite.
  bool run(int64_t slab, Range strips) {
    group_ = slab / b_.slabs;
    channels_ = piece(slab % b_.slabs, b_.slab_channels, t_.target_channels);
    const int64_t first = group_ * t_.target_channels + channels_.begin;
    const View<float> target =
        target_stage_.place(t_.targets(strips), {first, first + channels_.size()});
    sources_.clear();
    for (int kz = 0; kz < t_.s.layers.taps; ++kz) {
      sources_.push_back(source_stages_[kz].read(
          t_.sources(strips, kz), piece(group_, t_.source_channels, t_.source.channels)));
    }
    Ahead ahead = look_ahead(t_, strips);
    bool finite = true;
    t_.list(strips, tiles_);
    const int64_t count = std::ssize(tiles_);
    const int64_t length =
        std::min(even_length(count, b_.block_tiles, kTileMultiple), b_.block_tiles);
    for (int64_t i = 0; i < count; i += length) {
      const auto tiles = std::span(tiles_).subspan(i, std::min(length, count - i));
      const TileRanges ranges(t_, tiles);
      const bool cached = b_.caches_weights && std::exchange(cached_slab_, slab) == slab;
      for (const Phase& phase : schedule_.phases) {
        for (const DepthBlock& block : phase.blocks) {
          for (const Term& term : block.terms) {
            if (!cached) transform_weights(block, term);
            transform_inputs(tiles, term);
          }
          multiply_points(block, ranges, ahead);
        }
        finite &= transform_outputs(tiles, phase, target, bias_ + first);
      }
    }
    target_stage_.write();
    return finite;
  }

 private:
  static constexpr int64_t kWeightRows = 16;  // of each tap, that are copied at a time

  // Writes a term's rows of the right factor at each point.
  void transform_weights(const DepthBlock& block, const Term& term) {
    const Segment &row = term.row, &column = term.column;
    const auto transform = get_transforms(row.taps, column.taps).transform_weights;
    const Panels<float> panels{0, channels_.size()};
    for (int64_t k = 0; k < term.channels.size(); k += kWeightRows) {
      const int64_t first = term.channels.begin + k;
      const Range rows{first, std::min(first + kWeightRows, term.channels.end)};
      for (int i = 0; i < row.taps * column.taps; ++i) {
        const int64_t ky = row.first_tap + i / column.taps * row.tap_step;
        const int64_t kx = column.first_tap + i % column.taps * column.tap_step;
        read_tap(c_, t_.transposed, (term.kz * t_.s.rows.taps + ky) * t_.s.columns.taps + kx,
                 group_, rows, channels_, &taps_[i * tap_step_], b_.padded_channels);
      }
      panels.for_each([&](int64_t channel, int64_t, int64_t, int64_t width) {
        PerPoint<float*> points;
        for (int p = 0; p < kPoints; ++p) {
          points[p] = weights_.data() + block.weight_offsets[p] + channel * block.depths[p] +
                      (term.depth_offsets[p] + k) * width;
        }
        transform(&taps_[channel], tap_step_, rows.size(), b_.padded_channels, width, points);
      });
    }
  }

  // Writes a term's columns of the left factor at each point. Its last vector spills into the next
  // term's, so the terms of a block must go in order.
  void transform_inputs(std::span<const Tile> tiles, const Term& term) {
    const auto transform = get_transforms(term.row.taps, term.column.taps).transform_inputs;
    View<float> source = sources_[term.kz];
    if (source.data) source.data += term.channels.begin;
    PerPoint<int64_t> offsets;
    for (int p = 0; p < kPoints; ++p) offsets[p] = p * inputs_.plane + term.depth_offsets[p];
    for (size_t i = 0; i < tiles.size(); ++i) {
      PerPoint<float*> pixels;
      t_.point_at_source(source, tiles[i], term.kz, term.row, term.column, zeros_.data(), pixels);
      transform(pixels, term.channels.size(), inputs_.rows[i], offsets);
    }
  }

  void multiply_points(const DepthBlock& block, const TileRanges& ranges, Ahead& ahead) {
    for (int p = 0; p < kPoints; ++p) {
      const Range rows = ranges[p];
      if (block.depths[p] == 0 || rows.size() == 0) continue;
      multiply<float>({&inputs_.rows[rows.begin], p * inputs_.plane, rows.size()},
                      &weights_[block.weight_offsets[p]],
                      {block.depths[p], round_up<int64_t>(channels_.size(), N)},
                      {&products_.rows[rows.begin], p * products_.plane, block.accumulates[p]},
                      ahead);
    }
  }

  bool transform_outputs(std::span<const Tile> tiles, const Phase& phase, const View<float>& target,
                         const float* bias) {
    const auto transform = get_transforms(phase.row_taps, phase.column_taps).transform_outputs;
    bool finite = true;
    for (size_t i = 0; i < tiles.size(); ++i) {
      PerPoint<float*> pixels;
      t_.point_at_target(target, tiles[i], phase.row, phase.column, discarded_.data(), pixels);
      finite &= transform(products_.rows[i], products_.plane, bias, channels_.size(), pixels);
    }
    return finite;
  }

  const Conv& c_;
  const Tiling& t_;
  const Blocking& b_;
  const Schedule& schedule_;
  const float* const bias_;
  const Planes inputs_, products_;
  const Scratch<float> weights_;
  const int64_t tap_step_;
  std::vector<float> taps_, zeros_, discarded_;
  Stage<float> target_stage_;
  std::vector<Stage<float>> source_stages_;  // one for each layer of the kernel
  std::vector<View<float>> sources_;
  std::vector<Tile> tiles_;
  int64_t group_, cached_slab_ = -1;
  Range channels_;
};

// Returns whether every value is finite.
bool convolve(Device device, const Conv& c, const Tiling& t, const Blocking& b) {
  const Schedule schedule(t, b);
  const int64_t bands = ceil_div(t.strips, b.band_strips);
  const std::vector<float> bias =
      t.transposed ? std::vector<float>(t.target.channels + N) : read_bias<float>(c);
  std::atomic<bool> finite = true;
  if (c.base.data != t.target.buffer.data) prepare_result(t.target.buffer);
  parallel(device, t.s.groups * b.slabs * bands, cost_of(c, t.tiles * 2), [&](Tasks& tasks) {
    Convolver convolver(c, t, b, schedule, bias.data());
    tasks.for_each([&](int64_t task) {
      if (!convolver.run(task / bands, piece(task % bands, b.band_strips, t.strips))) {
        finite = false;
      }
    });
  });
  return finite;
}

// The estimated time of the transform over that of direct sums at every pixel.
double estimate_relative_cost(const Tiling& t, const Blocking& b) {
  // In vector multiply-adds.
  constexpr double kPerProduct = 1.05, kPerInput = 6, kPerOutput = 80, kPerTerm = 80;
  const double per_weight = t.transposed ? 24 : 16;
  const ConvShape& s = t.s;
  const auto vectors = [](int64_t channels) { return double(ceil_div<int64_t>(channels, N)); };
  // The mean number of products along an axis. Only a tile that is not partial has the last point.
  const auto count_products = [](const ConvAxis& a, const TiledAxis& tiled) {
    return a.taps + tiled.segment_count * (double(tiled.positions) / tiled.tiles() - 1);
  };
  const double depth = count_products(s.rows, t.rows) * count_products(s.columns, t.columns) *
                       s.layers.taps * t.source_channels;
  const double terms = double(t.rows.segment_count) * t.columns.segment_count * s.layers.taps;
  const double phases = t.rows.phases.size() * t.columns.phases.size();
  const double inputs = b.total_depth / t.source_channels * vectors(t.source_channels);
  const double tile = (kPerProduct * depth + kPerOutput * phases) * vectors(t.target_channels) +
                      (kPerInput * inputs + kPerTerm * (terms + phases)) * b.slabs;
  const double weights = per_weight * b.total_depth * vectors(t.target_channels) *
                         (b.caches_weights ? 1 : ceil_div(t.tiles, b.block_tiles));
  const double direct = t.transposed ? double(s.layers.taps) * s.rows.taps * s.group_out() *
                                           vectors(int64_t{s.columns.taps} * s.group_in())
                                     : s.depth() * vectors(s.group_out());
  return (t.tiles * tile + weights) /
         (direct * std::min(estimate_cost_by_taps(s), 1.0) * s.images * s.out_plane());
}

}  // namespace

bool run_winograd(Device device, Pass pass, const Conv& call, const Mask& mask) {
  const ConvShape& s = call.shape;
  const bool transposed = pass == Pass::kInputGradient;
  // One row has no second output for a tile, and would make one task of a whole signal.
  if (!call.allow_winograd || pass == Pass::kKernelGradient || !mask.total() ||
      call.x.type == DType::kF64 || s.rows.m == 1 || (transposed && s.layers.stride > 1) ||
      !TiledAxis::is_supported(s.rows, transposed) ||
      !TiledAxis::is_supported(s.columns, transposed)) {
    return false;
  }
  const Conv c = mask.convert_to_select(call);
  const Tiling tiling(c, transposed);
  const Blocking blocking(tiling);
  if (!mask.prefers_dense(estimate_relative_cost(tiling, blocking), transposed) ||
      !can_transform_weights(device, pass, c)) {
    return false;
  }
  if (!convolve(device, c, tiling, blocking)) recompute_non_finite(device, pass, call, mask);
  return true;
}

}  // namespace jaxops::cpu::conv
