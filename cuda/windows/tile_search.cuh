// Chooses the size of a kernel's tiles, on the host.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "cuda/windows/staging.cuh"

namespace jaxops::cuda {

struct TileRules {
  int narrowest, widest;    // the bytes in an element, over the arrays that are staged
  int in_bytes, out_bytes;  // the bytes moved for one element of each box
  int column_multiple = 1;  // an input box starts at a multiple of this many columns
  int plane_group = 1;      // the planes that the kernel would like in a tile
};

// What one tile takes.
struct Demand {
  int64_t shared_bytes;
  double instructions;  // over all threads, besides moving the boxes
};

struct Choice {
  Tiling tiling;
  int64_t shared_bytes;
  double cost;  // in proportion to the estimated time
};

// The tiling with the least estimated time, unless no tile fits in shared memory.
std::optional<Choice> choose_tiling(const Plan& plan, const TileRules& rules,
                                    const std::function<Demand(const Tiling&)>& demand);

// Deals `lines` lines of `outputs` to a block's threads, with `splits` threads on each line.
// Returns the instructions that they run, given those for taking up a line and for one output.
inline double dealt(int64_t lines, int64_t outputs, int64_t splits, double setup, double each) {
  const int64_t threads = round_up<int64_t>(lines * splits, kTileThreads);
  return threads * (setup + ceil_div(outputs, splits) * each);
}

// The search takes about a millisecond, so each thread keeps what `compute` gave for the shapes of
// `plan` and for `traits`, which must hold whatever else it depends on.
template <class F>
auto remembered(const Plan& plan, std::vector<int64_t> traits, F compute) {
  constexpr size_t kMostKept = 1024;
  thread_local std::map<std::vector<int64_t>, decltype(compute())> kept;
  const Limits device = limits();
  traits.insert(traits.end(),
                {plan.outer, plan.inner, device.multiprocessors, device.shared_bytes});
  for (const Axis& a : plan.axes) {
    traits.insert(traits.end(), {a.n, a.m, a.step, a.taps, a.period, a.advance, a.low, a.high,
                                 a.weight_step, a.is_identity()});
  }
  if (const auto found = kept.find(traits); found != kept.end()) return found->second;
  if (kept.size() == kMostKept) kept.clear();
  return kept.emplace(std::move(traits), compute()).first->second;
}

}  // namespace jaxops::cuda
