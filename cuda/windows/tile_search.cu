#include <algorithm>
#include <bit>

#include "cuda/windows/tile_search.cuh"

namespace jaxops::cuda {
namespace {

// Estimates for an H100, in instructions of one thread.
constexpr double kBlockCost = 400 * kTileThreads;
constexpr double kByteCost = 4;   // a byte through the L2 cache
constexpr double kRunCost = 160;  // the partly used sectors at the ends of a run

// A multiprocessor needs a few blocks, so that some load while others compute. Fewer save little
// time, and registers allow no more than the most.
constexpr int64_t kFewestBlocks = 4, kMostBlocks = 7;
constexpr int64_t kReservedBytes = 1 << 10;  // of shared memory, by each block
constexpr int64_t kMostElements = 1 << 17;

// Sizes that split `n` evenly, each about `growth` times the last. Large ones are multiples of
// `unit`.
std::vector<int32_t> ladder(int64_t n, double growth, int64_t unit = 1) {
  std::vector<int32_t> sizes;
  for (double wish = 1; wish < kMostElements && (sizes.empty() || sizes.back() < n);
       wish *= growth) {
    int64_t size = ceil_div(n, ceil_div(n, static_cast<int64_t>(wish)));
    if (size > unit) size = std::min(n, round_up(size, unit));
    if (sizes.empty() || size > sizes.back()) sizes.push_back(static_cast<int32_t>(size));
  }
  return sizes;
}

// A part of a pixel has at most one chunk for each lane of a warp.
std::vector<int32_t> channel_choices(int64_t inner, int alignment, int widest) {
  std::vector<int32_t> sizes;
  for (int32_t size = std::max(alignment, 8);
       inner % alignment == 0 && size < inner && size * widest <= 16 * kWarp; size *= 2) {
    sizes.push_back(size);
  }
  if (inner < kMostElements) sizes.push_back(static_cast<int32_t>(inner));
  return sizes;
}

// Fills in `reach` for tiles of `outputs`, and returns the most inputs that one reads.
int64_t plan_reach(const Axis& a, int64_t outputs, int multiple, Reach& reach) {
  if (a.is_identity()) {
    reach = {1, 0, 0, 1, a.n, -1};
    return outputs;
  }
  // The slope is rounded up, which on a very long axis can put a window's centre one too far.
  const int error = int64_t{a.m} * a.period >= int64_t{1} << 32;
  const int64_t span = ceil_div<int64_t>((outputs - 1) * a.advance, a.period) + a.high -
                       int64_t{a.low} + 2 * error + multiple - 1;
  if (span + span / 8 >= a.n) {  // a whole axis makes longer runs
    reach = {0, 0, 0, a.n, a.n, -1};
    return a.n;
  }
  const uint64_t slope = ceil_div<uint64_t>(uint64_t(a.advance) << 32, a.period);
  reach = {uint32_t(slope >> 32), uint32_t(slope), a.low - error, a.high, a.n, -multiple};
  return std::max<int64_t>(span, 1);
}

// Lays out `l.shape` for an array of these `sizes`. Returns the number of runs, or 0 if it is too
// big.
int64_t plan_layout(const Plan& plan, const int32_t (&sizes)[3], int alignment, int widest,
                    Layout& l) {
  const int64_t extent[4] = {l.shape.depth(), l.shape.size[1], l.shape.size[2], l.shape.channels};
  const int64_t whole[4] = {0, sizes[1], sizes[2], plan.inner};
  int run = 3;
  while (run > 0 && extent[run] == whole[run]) --run;
  l.run_dimension = run;

  int64_t global = 1, stride = 1;
  for (int i = 3; i >= 0; --i) {
    if (i == run) l.run_stride = static_cast<int32_t>(stride);
    stride *= extent[i];

    if (stride > kMostElements) return 0;
    if (i == 0) break;
    global *= whole[i];
    // Runs must not share a chunk. Those of channels are whole chunks.
    if (i == run && run < 3) stride += alignment - 1;
    stride += (global - stride) & (alignment - 1);
    l.stride[i - 1] = static_cast<int32_t>(stride);
  }
  l.elements = static_cast<int32_t>(round_up<int64_t>(stride + 2 * alignment, 16));
  l.total = plan.outer * sizes[0] * global;
  l.height = sizes[1], l.row = uint32_t(sizes[2] * plan.inner), l.pixel = uint32_t(plan.inner);

  const int64_t depth = run > 0 ? extent[0] : 1, rows = run > 1 ? extent[1] : 1,
                columns = run > 2 ? extent[2] : 1, runs = depth * rows * columns;
  const int64_t share = std::bit_floor<uint64_t>(std::max<int64_t>(kTileThreads / runs, kWarp));
  const int64_t length = extent[run] * l.run_stride;
  const int64_t lanes = std::min(share, ceil_div<int64_t>(length * widest, 16) + (run < 3));
  const int64_t splits = std::clamp<int64_t>(kTileThreads / (lanes * columns * depth), 1, rows);
  l.lanes = Divider(lanes), l.columns = Divider(columns), l.rows = Divider(splits);
  l.walkers = static_cast<int32_t>(lanes * columns * splits * depth);
  l.shared_jump = static_cast<int32_t>(splits * l.stride[1]), l.global_jump = splits * l.row;
  return runs;
}

double volume(const Shape& s) { return double(s.depth()) * s.size[1] * s.size[2] * s.channels; }

class Search {
 public:
  Search(const Plan& plan, const TileRules& rules,
         const std::function<Demand(const Tiling&)>& demand)
      : plan_(plan), rules_(rules), demand_(demand) {}

  std::optional<Choice> run() {
    const Axis* a = plan_.axes;
    const auto depths = ladder(a[0].m, 1.6), heights = ladder(a[1].m, 1.12),
               widths = ladder(a[2].m, 1.3, plan_.inner % 4 ? 8 : 1);
    const int64_t group = rules_.plane_group;
    const auto stacks = ladder(ceil_div(plan_.outer, group), 1.15);
    for (int32_t channels : channel_choices(plan_.inner, 16 / rules_.narrowest, rules_.widest)) {
      for (int32_t z : depths) {
        for (int32_t x : widths) {
          for (int32_t y : heights) {
            // Planes are stacked when they are whole, or when single rows skip unread ones.
            const bool skips = y == 1 && int64_t{a[1].taps} * a[1].period < a[1].advance;
            const bool stacked = z == a[0].m && (y == a[1].m || skips);
            int fitted = 0;
            for (int32_t stack : stacks) {
              const auto planes = static_cast<int32_t>(std::min(stack * group, plan_.outer));
              if (!consider({planes, {z, y, x}, channels})) break;
              if (++fitted, !stacked) break;
            }
            if (fitted == 0) break;
          }
        }
      }
    }
    return best_;
  }

 private:
  // Returns whether such a tile fits.
  bool consider(const Shape& shape) {
    const Axis* a = plan_.axes;
    Tiling t{};
    t.alignment = 16 / rules_.narrowest;
    t.in.shape = t.out.shape = shape;
    double blocks = ceil_div<int64_t>(plan_.outer, shape.planes);
    for (int i = 0; i < 3; ++i) {
      const int multiple = i == 2 ? rules_.column_multiple : 1;
      const int64_t inputs = plan_reach(a[i], shape.size[i], multiple, t.reach[i]);
      if (double(inputs) * shape.planes > kMostElements) return false;
      t.in.shape.size[i] = static_cast<int32_t>(inputs);
      t.tiles[i] = Divider(ceil_div<int64_t>(a[i].m, shape.size[i]));
      blocks *= t.tiles[i].divisor();
    }
    if (shape.planes > 1 && t.in.shape.size[0] < a[0].n) return false;
    if (double(shape.planes) * shape.size[0] > kMostElements) return false;
    t.channel_tiles = Divider(ceil_div<int64_t>(plan_.inner, shape.channels));
    blocks *= t.channel_tiles.divisor();

    const int64_t in_runs =
        plan_layout(plan_, {a[0].n, a[1].n, a[2].n}, t.alignment, rules_.widest, t.in);
    const int64_t out_runs =
        plan_layout(plan_, {a[0].m, a[1].m, a[2].m}, t.alignment, rules_.widest, t.out);
    if (in_runs == 0 || out_runs == 0) return false;
    const Demand demand = demand_(t);
    if (demand.shared_bytes > device_.shared_bytes) return false;
    if (blocks > INT32_MAX) return true;
    t.blocks = static_cast<int32_t>(blocks);

    const double bytes = volume(t.in.shape) * rules_.in_bytes + volume(shape) * rules_.out_bytes;
    const double each =
        kBlockCost + kByteCost * bytes + kRunCost * (in_runs + out_runs) + demand.instructions;
    const int64_t resident = std::min(kMostBlocks, (device_.shared_bytes + kReservedBytes) /
                                                       (demand.shared_bytes + kReservedBytes));
    const double turns =
        std::max(ceil_div<int64_t>(t.blocks, device_.multiprocessors), kFewestBlocks) +
        0.25 * blocks / device_.multiprocessors;
    const double cost = each * turns * (1 + 2.0 / resident);
    if (!best_ || cost < best_->cost) best_ = Choice{t, demand.shared_bytes, cost};
    return true;
  }

  const Plan& plan_;
  const TileRules& rules_;
  const std::function<Demand(const Tiling&)>& demand_;
  const Limits device_ = limits();
  std::optional<Choice> best_;
};

}  // namespace

std::optional<Choice> choose_tiling(const Plan& plan, const TileRules& rules,
                                    const std::function<Demand(const Tiling&)>& demand) {
  // Tiles count rows, the elements in a row and the edges of windows in 32 bits.
  const Axis* a = plan.axes;
  double largest =
      std::max(double(plan.inner) * std::max(a[2].n, a[2].m),
               plan.outer * std::max(double(a[0].n) * a[1].n, double(a[0].m) * a[1].m));
  for (const Axis& axis : plan.axes) {
    largest =
        std::max(largest, double(axis.m) * axis.advance / axis.period + std::abs(axis.high) + 1);
  }
  if (largest > INT32_MAX) return std::nullopt;
  return Search(plan, rules, demand).run();
}

}  // namespace jaxops::cuda
