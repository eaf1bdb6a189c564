#include <algorithm>
#include <array>
#include <utility>

#include "cuda/windows/schedule.cuh"

namespace jaxops::cuda {
namespace {

// Instructions of one thread, from the SASS for sm_90. An access to shared memory takes as long as
// four instructions for each time that it meets one bank.
constexpr double kLineCost = 80, kOutputCost = 25, kTapCost = 7, kBankCost = 4;

// A tile under longer windows would be nearly all halo.
constexpr int kMostTaps = 512;

// A dense box between two passes. Rows are whole vectors, and an odd number of them, so that
// threads that go down a column spread over the banks.
Layout between_passes(const Shape& shape) {
  Layout l{};
  l.shape = shape;
  const int64_t row = int64_t{shape.size[2]} * shape.channels;
  const int64_t pitch =
      (ceil_div<int64_t>(row, kPassLanes) | (shape.channels % kPassLanes != 0)) * kPassLanes;
  const int64_t elements = round_up<int64_t>(pitch * shape.size[1] * shape.depth(), 16);
  l.elements = static_cast<int32_t>(std::min<int64_t>(elements, 1 << 20));  // then it cannot fit
  l.stride[2] = shape.channels;
  l.stride[1] = static_cast<int32_t>(std::min<int64_t>(pitch, l.elements));
  l.stride[0] = static_cast<int32_t>(std::min<int64_t>(pitch * shape.size[1], l.elements));
  return l;
}

void set_strides(Stage& stage, const Layout& l, int axis, int lanes) {
  stage.along = l.stride[axis];
  stage.line[0] = lanes;
  stage.line[1] = l.stride[1];
  stage.line[2] = l.stride[0] * (axis == 0 ? l.shape.size[0] : 1);
}

// How many times a warp's scalar access meets the busiest bank.
int conflicts(const Pass& pass, const Stage& stage, double slope, int bytes) {
  std::array<int64_t, kWarp> last;
  std::array<int, kWarp> meetings{};
  last.fill(-1);
  for (int64_t lane = 0; lane < std::min(kWarp, pass.walkers); ++lane) {
    const int64_t line = lane / pass.across.divisor(), rest = line / pass.splits.divisor();
    const auto output = static_cast<int64_t>(line % pass.splits.divisor() * slope);
    const int64_t element = lane % pass.across.divisor() + output * stage.along +
                            rest % pass.middle.divisor() * stage.line[1] +
                            rest / pass.middle.divisor() * stage.line[2];
    const int64_t word = element * bytes / 4;
    meetings[word % kWarp] += std::exchange(last[word % kWarp], word) != word;
  }
  return *std::max_element(meetings.begin(), meetings.end());
}

// Deals the pass's outputs to threads. Returns the instructions that they run.
double deal(Pass& pass, const Axis& axis, const Shape& shape, int from_bytes, int to_bytes,
            const PassRules& rules) {
  const int lanes = pass.vectors ? kPassLanes : 1, group = lines_per_thread(lanes);
  pass.width = shape.channels * (pass.axis == 2 ? 1 : shape.size[2]);
  int32_t lines[3] = {ceil_div(pass.width, lanes), pass.axis == 1 ? 1 : shape.size[1],
                      pass.axis == 0 ? shape.planes : shape.depth()};
  auto waste = [&](int i) { return double(round_up(lines[i], group)) / lines[i]; };
  int d = 2;
  for (int i : {1, 0}) d = waste(i) < waste(d) ? i : d;
  pass.group_dimension = d;
  pass.group_extent = lines[d];
  pass.group_spacing = lines[d] = ceil_div(lines[d], group);
  pass.from.group = pass.group_spacing * pass.from.line[d];
  pass.to.group = pass.group_spacing * pass.to.line[d];
  pass.across = Divider(lines[0]), pass.middle = Divider(lines[1]);

  const int32_t count = lines[0] * lines[1] * lines[2], outputs = shape.size[pass.axis];
  auto split = [&](int32_t splits) {
    pass.splits = Divider(splits);
    pass.walkers = count * splits;
    auto banks = [&](const Stage& stage, double slope, int bytes) -> double {
      if (!pass.vectors) return conflicts(pass, stage, slope, bytes);
      return double(bytes) / stage.alignment;
    };
    const double fold = rules.winners ? 4 : pass.vectors ? rules.mid_bytes / 4.0 : 1;
    const double arithmetic = fold + (from_bytes < rules.mid_bytes) + 1.0 / lanes;
    const double read =
        kBankCost * banks(pass.from, double(axis.advance) / axis.period, from_bytes);
    const double tap = kTapCost + group * lanes * std::max(arithmetic, read);
    const double write = group * lanes * kBankCost * banks(pass.to, 1, to_bytes);
    return dealt(count, outputs, splits, kLineCost, kOutputCost + axis.taps * tap + write);
  };
  int32_t best = outputs;
  double least = split(best);
  for (int rounds = 1; rounds <= 3; ++rounds) {
    const int32_t splits = std::max(1, rounds * kTileThreads / count);
    if (splits >= outputs) break;
    if (const double cost = split(splits); cost < least) least = cost, best = splits;
  }
  return split(best);
}

// The part of a vector that every row of a box starts on, given that boxes start at such columns.
int32_t row_alignment(const Layout& l, uint32_t column_multiple) {
  const bool one_box = l.shape.size[2] * l.pixel == l.row;
  return 1 << std::countr_zero(kPassLanes | l.row | (one_box ? 0 : column_multiple * l.pixel));
}

// Lays out the passes over `axes` in `s`, for the tiling `t`.
Demand arrange(const Plan& plan, const PassRules& rules, const std::vector<int>& axes,
               const Tiling& t, Schedule& s) {
  s.count = static_cast<int32_t>(axes.size());
  // The boxes alternate between two regions.
  Layout boxes[4] = {t.in};
  int bytes[4] = {rules.in_bytes, rules.mid_bytes, rules.mid_bytes};
  bytes[s.count] = rules.out_bytes;
  int32_t regions[2] = {t.in.elements * rules.in_bytes, 0};
  for (int i = 1; i <= s.count; ++i) {
    Shape shape = boxes[i - 1].shape;
    shape.size[axes[i - 1]] = t.out.shape.size[axes[i - 1]];
    boxes[i] = i == s.count ? t.out : between_passes(shape);
    regions[i % 2] = std::max(regions[i % 2], boxes[i].elements * (bytes[i] + rules.winners));
  }
  Demand demand{regions[0] + regions[1], 0};
  if (demand.shared_bytes >= 1 << 20) return demand;

  for (int i = 0; i < s.count; ++i) {
    Pass& pass = i == 0 ? s.first : i + 1 < s.count ? s.middle : s.final;
    const Axis& axis = plan.axes[pass.axis = axes[i]];
    pass.vectors = pass.axis < 2 || plan.inner % kPassLanes == 0;

    for (int j : {i, i + 1}) {
      Stage& stage = j == i ? pass.from : pass.to;
      stage.item_size = bytes[j];
      stage.values = j % 2 ? regions[0] : 0;
      stage.winners = stage.values + boxes[j].elements * bytes[j];
      set_strides(stage, boxes[j], pass.axis, pass.vectors ? kPassLanes : 1);
    }
    const int columns = t.out.shape.size[2];
    const int in_columns = plan.axes[2].is_identity() ? columns : -t.reach[2].start_mask;
    pass.from.alignment = i > 0 || row_alignment(t.in, in_columns) == kPassLanes ? kPassLanes : 1;
    pass.to.alignment = i + 1 < s.count ? kPassLanes : row_alignment(t.out, columns);
    pass.tap_pitch = tap_pitch(axis, pass.from.along);
    pass.radix = 1;
    for (int later = pass.axis + 1; later < 3; ++later) pass.radix *= plan.axes[later].taps;

    const int32_t outputs = t.out.shape.size[pass.axis];
    const int64_t weights = !rules.weighted ? 0 : axis.weight_step ? axis.taps : 1;
    pass.spans = static_cast<int32_t>(demand.shared_bytes);
    pass.weights = pass.spans + outputs * sizeof(Span);
    pass.weight_stride = weights > 1 ? outputs * sizeof(float) : 0;
    demand.shared_bytes = round_up<int64_t>(pass.weights + weights * outputs * sizeof(float), 16);
    demand.instructions += round_up(outputs, kWarp) * (30 + 6 * weights);
    demand.instructions += deal(pass, axis, boxes[i + 1].shape, bytes[i], bytes[i + 1], rules);
  }
  return demand;
}

std::optional<Schedule> search(const Plan& plan, const PassRules& rules,
                               const std::vector<int>& axes) {
  TileRules tiles{.narrowest = rules.winners ? 1 : std::min(rules.in_bytes, rules.out_bytes),
                  .widest = std::max(rules.in_bytes, rules.out_bytes),
                  .in_bytes = rules.in_bytes,
                  .out_bytes = rules.out_bytes + rules.winners};
  if (axes[0] != 2 && plan.inner % kPassLanes != 0) tiles.column_multiple = kPassLanes;
  Schedule s{};
  const auto choice =
      choose_tiling(plan, tiles, [&](const Tiling& t) { return arrange(plan, rules, axes, t, s); });
  if (!choice) return std::nullopt;
  arrange(plan, rules, axes, choice->tiling, s);
  s.tiling = choice->tiling, s.shared_bytes = choice->shared_bytes, s.cost = choice->cost;
  return s;
}

}  // namespace

std::optional<Schedule> schedule_passes(const Plan& plan, const PassRules& rules) {
  std::vector<int> axes;
  for (int i = 2; i >= 0; --i) {
    if (plan.axes[i].taps > kMostTaps) return std::nullopt;
    if (!plan.axes[i].is_identity()) axes.push_back(i);
  }
  // Long windows side by side, when they must be read along their rows, would all meet in a few
  // banks. Threads that share a window read them in order.
  const Axis& x = plan.axes[2];
  const bool side_by_side = plan.inner == 1 && x.taps >= 16 && int64_t{x.taps} * x.m < 1.5 * x.n;
  if (axes.empty() || (side_by_side && (rules.winners || axes.size() == 1))) return std::nullopt;

  const PassOrder order = axes.size() == 1 ? PassOrder::kColumnsFirst : rules.order;
  return remembered(
      plan,
      {rules.in_bytes, rules.mid_bytes, rules.out_bytes, rules.weighted, rules.winners, int(order)},
      [&] {
        std::optional<Schedule> columns_first, rows_first;
        if (order != PassOrder::kRowsFirst) columns_first = search(plan, rules, axes);
        if (order != PassOrder::kColumnsFirst)
          rows_first = search(plan, rules, {axes.rbegin(), axes.rend()});
        return !rows_first || (columns_first && columns_first->cost <= rows_first->cost)
                   ? columns_first
                   : rows_first;
      });
}

}  // namespace jaxops::cuda
