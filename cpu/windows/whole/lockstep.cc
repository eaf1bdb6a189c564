#include "cpu/windows/whole/lockstep.h"

namespace jaxops::cpu {
namespace {

constexpr int kMostRows = 9, kMostColumns = 32;  // of a window
constexpr double kMostEntries = 256 << 10;       // of a table, which is to stay near L2

// Cycles, on the scale of the schedule's. They were fitted on AMD Zen 4, to some hundreds of random
// calls that were timed both ways.
constexpr double kBlockCycles = 2.25, kEntryCycles = 8;
constexpr double kIdleCycles = 1;  // for each vector of memory that passes take turns to move
constexpr double kShuffleCycles = kVectorBytes == 64 ? 0.8 : 1.6;

// For one source in each of `rows`. Many rows of four planes are more streams than are prefetched.
double row_cycles(const Traits& t, double rows) {
  const bool widens = t.sum && t.in_access < Access::kAll;
  return rows * (rows > 4 ? 1.3 : 1) * (t.chooses ? 2.4 : t.tag_size ? 1.6 : widens ? 1.2 : 0.8);
}

double column_cycles(const Traits& t) {
  return kShuffleCycles * (t.sum || t.chooses ? 1 : t.tag_size ? 5 : 2);
}

double scheduled_cycles(const Plan& plan, const Traits& traits, const Schedule& schedule) {
  const bool in_turns =
      schedule.stages.size() > 1 || std::min(traits.in_access, traits.out_access) < Access::kAll;
  const double elements = double(plan.in_plane() + plan.out_plane()) * plan.inner;
  const double idle = in_turns ? kIdleCycles * elements * traits.value_size / kVectorBytes : 0;
  return plan.outer * (schedule.cycles + idle);
}

double lockstep_cycles(const Plan& plan, const Traits& traits, int sources) {
  const Axis &deep = plan.axes[0], &down = plan.axes[1], &across = plan.axes[2];
  const double lanes = kVectorBytes / traits.value_size, width = plan.inner;
  const double rows = double(deep.taps) * down.taps, height = double(deep.m) * down.m;
  // The pixels by which a window can move before it leaves the sources.
  const double play = sources * lanes / width - (across.taps - 1.0) * across.step - 1;
  if (play < 0) return INFINITY;
  const double used = std::min(lanes, (std::floor(play / slope(across)) + 1) * width);
  const double blocks = std::ceil(across.m * width / used);
  const double entries = blocks * across.taps * lanes + height * rows;
  if (rows > kMostRows || across.taps > kMostColumns || entries > kMostEntries) return INFINITY;
  const double block =
      kBlockCycles + sources * row_cycles(traits, rows) + across.taps * column_cycles(traits);
  return round_up<int64_t>(plan.outer, kPlanesInStep) * height * blocks * block +
         entries * kEntryCycles;
}

}  // namespace

int lockstep_sources(const Plan& plan, const Traits& traits, const Schedule& schedule) {
  // The choice depends on the batch, and changes how a sum rounds.
  if (traits.order == Order::kSteady || plan.inner >= kVectorBytes / traits.value_size ||
      plan.in_plane() * plan.inner > std::numeric_limits<int32_t>::max())
    return 0;
  const double cycles[] = {scheduled_cycles(plan, traits, schedule),
                           lockstep_cycles(plan, traits, 1),
                           lockstep_cycles(plan, traits, kMostSources)};
  return std::ranges::min_element(cycles) - cycles;
}

}  // namespace jaxops::cpu
