// The maximum engine, and the routing of its derivatives.
#pragma once

#include "ffi/runtime/plan.h"

namespace jaxops {

// A winner is the first maximum of a window in row-major order. NaN beats everything and ties with
// NaN, and the two zeros tie. It is stored in one of two forms:
//   uint8  its tap, (t0 * axes[1].taps + t1) * axes[2].taps + t2, counted from the window's
//          `first`; unspecified for an empty window
//   int32  its flat index in the plane, or -1 for an empty window

// `x` has any type that `DType` names, and no array is empty. An empty window gives -inf, or an
// integer type's minimum.
struct Maximum {
  Plan plan;
  Buffer x, y;
  Buffer winners;  // has no data unless they are wanted
  Buffer scratch;  // has no data unless the primitive asked for it
};

// Adds each window's value to the cell that won it: `values` is shaped like y and `out` like x.
// All are one float type, and sums are at least float32.
struct Route {
  Plan plan, transposed;
  Buffer values, winners, out;
};

// The transpose of Route: reads each window's winner, or 0, from `values`.
struct Pick {
  Plan plan;
  Buffer values, winners, out;
};

// out[o] is the sum of values[i] over the cells i of window o whose in_keys[i] ties with
// out_keys[o]. The keys are an input x and its maxima y, in that order to pick every maximum, and
// in the other, on the transposed plan, to route to every maximum. All are one float type.
struct Ties {
  Plan plan;
  Buffer values, in_keys, out_keys, out;
  bool routing;  // whether the plan is the transposed one
};

void launch(Device device, const Maximum& call);
void launch(Device device, const Route& call);
void launch(Device device, const Pick& call);
void launch(Device device, const Ties& call);

}  // namespace jaxops
