// Take an average of 3 x 3 at a stride of 2, from planes of 512 x 512 floats to 256 x 256, in AVX2.
//   - `order_stages` prices both orders. Down first is `Runs` over whole rows and then `Strided`
//     along 256 of them, for 78,000 cycles a plane. Across first gives `Strided` all 512 rows, for
//     86,000. So the pass down goes first, and leaves an intermediate of 256 x 512, or 512 KB.
//   - `choose_tile` takes one plane, and cuts its rows by a quarter at a time until the
//     intermediate fits kTileBytes, at 9 rows. Tiles of equal size make that 10, and `Strided`
//     takes 4 lines at a time, which makes it 12. Rows are under kShortestRow, so they stay whole.
// A task is then 12 x 256 outputs, from 25 rows of the input, through an intermediate of 24 KB.
#include "cpu/windows/separable/schedule.h"

#include <numeric>

#include "cpu/windows/strategies.h"

namespace jaxops::cpu {
namespace {

// Tuned on AMD Zen 3, which has 32 KB of L1 and 512 KB of L2 for each core.
constexpr double kTileBytes = 24 << 10;  // of the largest intermediate
constexpr int kShortestRow = 8192;       // bytes: shorter pieces defeat the prefetchers
constexpr int kLongestTableRow = 4096;   // elements: tables are to stay in L2
constexpr int kHaloShare = 8;  // a tile is this many times the inputs that it shares with the next
constexpr double kBytesPerCycle = 8;

// Fills in the stages for one order of the axes, and returns the cycles for one plane.
double order_stages(const Plan& plan, const Traits& traits, std::vector<int> order,
                    std::vector<Stage>& stages) {
  // An identity still adds its position to a flat index.
  std::erase_if(order, [&](int i) {
    return plan.axes[i].is_identity() && !(traits.positional && plan.axes[i].n > 1);
  });
  double size[3], cycles = 0;
  for (int i = 0; i < 3; ++i) {  // a resized crop reads only a part of each axis
    const Axis& a = plan.axes[i];
    size[i] = std::min<double>(a.n, (a.m + 1.0) * slope(a) + a.high - a.low);
  }
  for (int i : order) {
    const Axis& a = plan.axes[i];
    double width = plan.inner, lines = 1;
    size[i] = a.m;
    for (int j = 0; j < 3; ++j) {
      if (j != i) (j > i ? width : lines) *= size[j];
    }
    const int64_t planes = traits.order == Order::kSteady ? 1 : plan.outer;
    const auto [choice, strategy] = Strategies::choose(
        {a, traits, width, lines * planes, i == 2, i == order.front(), i == order.back()});
    stages.push_back({i, strategy, choice.lines, choice.outputs});
    cycles += choice.cycles * lines * a.m;
  }
  if (stages.empty()) stages.push_back({2, traits.bytes ? &kGroups : &kRuns});
  return cycles;
}

// The bytes of a tile's largest intermediate. Its input and its result only stream through.
double tile_bytes(const Plan& plan, const Traits& traits, const Schedule& s) {
  double size[3];
  for (int i = 0; i < 3; ++i) {
    const Axis& a = plan.axes[i];
    size[i] = std::min<double>(a.n, (s.extent[i] - 1) * slope(a) + std::max(1, a.high - a.low));
  }
  double cells = size[0] * size[1] * size[2] / 8;
  for (const Stage& stage : s.stages) {
    size[stage.axis] = s.extent[stage.axis];
    cells = std::max(cells, size[0] * size[1] * size[2] / (&stage == &s.stages.back() ? 8 : 1));
  }
  return cells * s.planes * plan.inner * (traits.value_size + traits.tag_size);
}

// The fewest outputs along axis i that a tile should have.
int32_t shortest(const Plan& plan, const Traits& traits, const Schedule& s, int i) {
  const Axis& a = plan.axes[i];
  double least = 1;
  // Passes that come before this axis's are repeated on the inputs that two tiles share.
  if (s.stages.front().axis != i || traits.in_access == Access::kCopy)
    least = kHaloShare * (a.high - a.low - slope(a)) / slope(a);
  if (i == 2)
    least = std::max(
        least, kShortestRow / (traits.bytes ? 1 : 4) / (plan.inner * std::max(1.0, slope(a))));
  return std::clamp<double>(std::ceil(least), 1, a.m);
}

// About `wanted` rows of outputs, such that the pass along the rows gets whole sets of lines.
int32_t whole_lines(const Axis& down, int32_t wanted, int lines, bool before) {
  if (!before || lines <= kFewestLines) {
    const double least = lines * (before && lines > 1 ? std::max(1.0, 1 / slope(down)) : 1);
    return std::min<int64_t>(down.m, round_up<int64_t>(std::max<double>(wanted, least), lines));
  }
  const double reach = std::max(1, down.high - down.low) + (down.period > 1);
  const double inputs = std::ceil(((wanted - 1) * slope(down) + reach) / lines) * lines;
  return std::clamp<double>((inputs - reach) / slope(down) + 1, wanted, down.m);
}

void choose_tile(const Plan& plan, const Traits& traits, Schedule& s) {
  const Axis& last = plan.axes[2];
  const bool narrow = plan.inner <= 2 * kVectorBytes / traits.value_size;
  // The pass that takes the most lines at a time, or of several, the one that has the fewest.
  const Stage& across = *std::ranges::max_element(s.stages, {}, [](const Stage& stage) {
    return stage.strategy->transposes ? 5 - stage.axis : stage.axis;
  });
  const int lines = across.axis == 2 || across.strategy->transposes ? across.lines : 1;
  const bool before =
      s.stages.front().axis >= s.stages.back().axis;  // than the earlier axes' passes
  s.planes = 1;
  for (int i = 0; i < 3; ++i) s.extent[i] = plan.axes[i].m;
  // A periodic axis builds tables for its ends and for one tile between them.
  const int longest = last.repeats ? kLongestTableRow / 4 : kLongestTableRow;
  if (narrow) s.extent[2] = std::min<int64_t>(last.m, longest / plan.inner);
  // Planes with few rows make up their lines together.
  int64_t rows = 1;
  for (int i = 0; i < across.axis; ++i) rows *= before ? plan.axes[i].n : plan.axes[i].m;
  const bool stacked = lines > 1 && (rows == 1 || (lines > kFewestLines && rows < 2 * lines));
  const int64_t unit = stacked ? lines / std::gcd<int64_t>(lines, rows) : 1;
  const int64_t fewest = stacked ? std::min(unit, std::max<int64_t>(1, 3 * lines / rows)) : 1;
  s.planes = std::max<int64_t>(kTileBytes / tile_bytes(plan, traits, s), fewest);
  if (s.planes >= unit) s.planes = s.planes / unit * unit;
  if (traits.order != Order::kSteady) s.planes = std::min(plan.outer, s.planes);
  for (int i = stacked ? across.axis : 0; i < 3; ++i) {
    const int32_t least = std::min(s.extent[i], shortest(plan, traits, s, i));
    while (s.extent[i] > least && tile_bytes(plan, traits, s) > kTileBytes) {
      s.extent[i] = std::max<int64_t>(least, s.extent[i] * int64_t{3} / 4);
    }
    // Tiles of equal size, in whole sets of lines, or in whole periods, which share their tables.
    const int32_t m = plan.axes[i].m;
    s.extent[i] = ceil_div<int64_t>(m, std::max(1, m / s.extent[i]));
    const auto stage = std::ranges::find(s.stages, i, &Stage::axis);
    if (stage != s.stages.end())
      s.extent[i] = std::min<int64_t>(m, round_up<int64_t>(s.extent[i], stage->outputs));
    // Where one step of the first axis has too few rows, it takes several.
    if (i == 0 && across.axis == 2 && lines > kFewestLines)
      s.extent[0] =
          std::clamp(int32_t(ceil_div<int64_t>(2 * lines, plan.axes[1].m)), s.extent[0], m);
    if (i + 1 == across.axis) s.extent[i] = whole_lines(plan.axes[i], s.extent[i], lines, before);
    if (i == 2 && last.repeats && last.period <= kLongestTableRow) {
      s.extent[i] = std::min<int64_t>(m, round_up<int64_t>(s.extent[i], last.period));
    }
  }
  s.planes = std::min(plan.outer, s.planes);
}

}  // namespace

Schedule make_schedule(const Plan& plan, const Traits& traits) {
  Schedule s;
  std::vector<Stage> backwards;
  s.cycles = order_stages(plan, traits, {0, 1, 2}, s.stages);
  const double backward_cycles = order_stages(plan, traits, {2, 1, 0}, backwards);
  if (traits.order == Order::kLastAxisFirst ||
      (traits.order != Order::kFirstAxisFirst &&
       backward_cycles * (1 + 1.0 / kHaloShare) < s.cycles)) {
    s.stages = backwards;
    s.cycles = backward_cycles;
  }
  choose_tile(plan, traits, s);
  const double bytes = double(plan.in_plane() + plan.out_plane()) * plan.inner * traits.value_size;
  s.cost = std::min(0x1p62, plan.outer * std::max(bytes, s.cycles * kBytesPerCycle));
  return s;
}

}  // namespace jaxops::cpu
