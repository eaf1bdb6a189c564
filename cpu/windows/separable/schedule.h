// Chooses the order of the passes, their strategies and the size of a tile.
// It depends on the plan alone, so results do not vary with the number of threads.
#pragma once

#include <array>

#include "cpu/windows/separable/strategy.h"

namespace jaxops::cpu {

struct Stage {
  int axis;
  const Strategy* strategy;
  int lines = 1, outputs = 1;  // how many it takes at a time
};

struct Schedule {
  std::vector<Stage> stages;
  int64_t planes;                 // of one tile
  std::array<int32_t, 3> extent;  // the outputs of one tile
  double cycles;                  // for one plane
  int64_t cost;                   // as `parallel` counts it
};

Schedule make_schedule(const Plan& plan, const Traits& traits);

}  // namespace jaxops::cpu
