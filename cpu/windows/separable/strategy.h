// What a strategy says of itself: when it applies and what it costs. `strategies.h` lists them all.
#pragma once

#include <cmath>

#include "cpu/windows/separable/formats.h"

namespace jaxops::cpu {

// kSteady is the cheapest for one plane, and so are the strategies and the tiles' extents. Each
// plane is then summed alike, whatever the batch.
enum class Order { kCheapest, kSteady, kLastAxisFirst, kFirstAxisFirst };

// What the strategies and the schedule need to know of an operation.
struct Traits {
  int value_size, tag_size = 0;  // in bytes, in the intermediates
  bool sum = false, reducible = false, chooses = false, common = false;
  bool bytes = false;  // whether it sums bytes into bytes, in integers

  // These are known only when it is called.
  Order order = Order::kCheapest;
  Access in_access = Access::kNative, out_access = Access::kNative;
  bool positional = false;  // see `Operation`
  bool tagged = false;      // whether the input has tags
  int shuffled_taps = 0;    // in a group, if the first pass may be `ByteShuffle`
};

template <class Op>
constexpr Traits kTraitsOf{.value_size = sizeof(typename Op::Value),
                           .tag_size = Op::kTagged ? sizeof(typename Op::Value) : 0,
                           .sum = Op::kSum,
                           .reducible = Op::kReducible,
                           .chooses = Op::kChooses,
                           .common = kCommon<Op>};

// A pass along one axis, over all the planes.
struct Situation {
  const Axis& axis;
  const Traits& traits;
  double width, lines;
  bool contiguous;   // whether the axis is the array's last
  bool first, last;  // of the passes
  double lanes = kVectorBytes / traits.value_size;
  double tap = traits.tag_size ? 1.5 : 0.6;  // the cycles to fold one vector

  // Whether a window's taps lie side by side, and each is less than a vector.
  bool packed() const { return contiguous && axis.step == 1 && width < lanes; }

  // Whether the source has no tags, for a strategy that needs this access to read the input.
  bool untagged(Access access) const {
    return !traits.tag_size || (first && !traits.tagged && traits.in_access >= access);
  }
};

// The lines that the strategies for narrow pixels take at a time, unless they transpose.
constexpr int kFewestLines = 4;
constexpr int kMostTableTaps = 256;

// The default says that a strategy does not apply. Cycles were fitted on AMD Zen 3.
struct Estimate {
  double cycles = INFINITY;               // for one output of `width` elements
  int lines = kFewestLines, outputs = 1;  // how many it takes at a time
};

struct Strategy {
  const char* name;
  // The formats that it takes as they are. The others are copied to or from an intermediate.
  Access reads = Access::kRuns, writes = Access::kRuns;
  bool joins = false;       // whether it wants `Line::group`
  bool skips = false;       // whether it heeds `Lines::needed`
  bool transposes = false;  // whether its lanes are lines, along any axis
  // The operations for which it is compiled, and so may be chosen. It sees only `kTraitsOf`.
  bool (*serves)(const Traits&) = [](const Traits&) { return false; };
  Estimate (*estimate)(const Situation&) = [](const Situation&) { return Estimate{}; };
};

template <const Strategy& S, class Op, class From, class To>
concept Compiled = S.serves(kTraitsOf<Op>) && To::kAccess >= S.writes &&
                   From::kAccess >= std::min(S.reads, Access::kNative);

}  // namespace jaxops::cpu
