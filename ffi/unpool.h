// Unpooling, and its transpose: values go to the cells that their indices name.
#pragma once

#include "ffi/runtime/types.h"

namespace jaxops {

// Forwards, `in` and the int32 `indices` are (outer, count, inner) and `out` is (outer, cells,
// inner). Each cell gets the last value that names it, or zero. Transposed, `in` and `out` change
// shapes, and each value that is the last to name its cell gets that cell, and the others zero.
// An index outside [0, cells) names nothing. Elements are opaque, and no array is empty.
struct Unpool {
  int64_t outer, inner;
  int32_t count, cells;
  bool transposed;
  Buffer in, indices, out;
  Buffer scratch;  // if it has data, an int32 for each element of the planes
};

void launch(Device device, const Unpool& call);

}  // namespace jaxops
