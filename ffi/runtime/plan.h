// A plan: for each spatial axis, the window of inputs behind each output.
// jaxops/plans/packing.py writes what this file reads.
#pragma once

#include "ffi/runtime/call.h"

namespace jaxops {

// Tap t reads input `first + t * step`, with weight number `offset + t * weight_step`.
// Every tap is in bounds. `count` may be 0, and `first` is then still a valid input.
struct Window {
  int32_t first, count, offset;
};

// All fields but the two pointers are readable on the host, under every back end.
struct Axis {
  int32_t n, m;  // inputs and outputs
  int32_t step;
  int32_t taps;  // the largest count, and at least 1

  // Windows move `advance` inputs every `period` outputs. Those of output o that are not empty
  // lie in [c + low, c + high), where c = floor(o * advance / period).
  int32_t period, advance, low, high;

  // Where `regular` is not 0, window o is the in-bounds part of `regular` taps from
  // `origin + o * advance`, and `period` is 1.
  int32_t regular, origin;

  // A long periodic axis leaves `repeats` periods out of its table, at output `loop_start`.
  int32_t loop_start, repeats;

  // 0 where all taps of a window weigh the same.
  int32_t weight_step;
  int32_t weight_count;

  const Window* windows;
  const void* weights;  // float or double, as the call says

  // Whether each output is its own input. A regular window of one tap has weight 1.
  JAXOPS_HOST_DEVICE bool is_identity() const {
    return regular == 1 && n == m && advance == 1 && origin == 0;
  }

  JAXOPS_HOST_DEVICE int32_t entries() const { return m - repeats * period; }

  JAXOPS_HOST_DEVICE Window window(int32_t o) const {
    if (repeats == 0 || o < loop_start) return windows[o];
    int32_t skipped = (o - loop_start) / period;
    if (skipped > repeats) skipped = repeats;
    Window w = windows[o - skipped * period];
    w.first += skipped * advance;
    return w;
  }

  template <class T>
  JAXOPS_HOST_DEVICE T weight(const Window& w, int32_t tap) const {
    return static_cast<const T*>(weights)[w.offset + tap * weight_step];
  }
};

// Maps an array (outer, n0, n1, n2, inner) to (outer, m0, m1, m2, inner). One with fewer than
// three spatial axes gets leading axes of length 1.
struct Plan {
  int64_t outer, inner;
  Axis axes[3];

  JAXOPS_HOST_DEVICE int64_t in_plane() const { return int64_t{axes[0].n} * axes[1].n * axes[2].n; }
  JAXOPS_HOST_DEVICE int64_t out_plane() const {
    return int64_t{axes[0].m} * axes[1].m * axes[2].m;
  }
};

// Decodes the attribute `name`, whose windows and weights are in `table`, and checks it against
// the shapes of `in` and `out`. `weight_type` is kOther for a plan without weights. The table's
// contents are checked only where they are in host memory.
Plan decode_plan(const Call& call, const char* name, const Buffer& table, const Buffer& in,
                 const Buffer& out, DType weight_type = DType::kOther);

}  // namespace jaxops
