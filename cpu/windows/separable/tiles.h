// Runs a separable operation tile by tile, so that what lies between its passes stays in cache.
//
// Memory would idle between the passes, so they prefetch for each other. Smaller tiles are slower.
#pragma once

#include <functional>
#include <memory>

#include "cpu/windows/separable/schedule.h"

namespace jaxops::cpu {

// The outputs of one tile.
struct Box {
  int64_t planes;
  std::array<int32_t, 3> begin, end;
};

// Amends a tile's result, which is dense and in the format of the intermediates.
using Finish = std::function<void(const Box&, Port)>;

// An operation and its formats, with their types erased.
struct Separable {
  using Copy = void (*)(Port from, Port to, int64_t length, const Lines& lines);

  Traits traits;
  Port in, out;
  int in_size, out_size;  // of a value, in bytes
  Copy copy_in = nullptr, copy_out = nullptr;
  std::function<Pass*(const Stage&, bool reads_in, bool writes_out)> new_pass;
  Finish finish = {};  // optional; each thread works on a copy
};

void run_tiles(Device device, const Plan& plan, const Schedule& schedule, const Separable& job);

}  // namespace jaxops::cpu
