// Cropping: a box for each image, which may lie partly or wholly outside it.
#pragma once

#include "ffi/fill.h"
#include "ffi/regions/shape.h"

namespace jaxops {

struct Starts {
  const int32_t* values;  // (crops, rank)
  int32_t rank, sign;

  JAXOPS_HOST_DEVICE int64_t operator()(int64_t crop, int axis) const {
    return axis + rank < 3 ? 0 : int64_t{sign} * values[(crop + 1) * rank + axis - 3];
  }
};

// Maps the images `x` to their crops `y`. Output o of an axis is input `o + start`, and where there
// is none, the cell that `mode` folds that to, or a constant. Under a constant, the transpose is
// the same crop with the starts negated. Elements are opaque, and no array is empty.
struct Crop : CropShape {
  Starts start;
  FillMode mode = FillMode::kConstant;
  uint64_t fill = 0;                   // the element's bits, repeated
  const void* channel_fill = nullptr;  // or an element for each channel
  Buffer x, y;
};

// The transpose under a mode: each cell of the images `y` is the sum of the cells of the crops `x`
// that are copies of it. Elements are float32 or float64, and `y` is not empty.
struct Uncrop : CropShape {
  Starts start;
  FillMode mode;
  Buffer x, y;
};

void launch(Device device, const Crop& call);
void launch(Device device, const Uncrop& call);

}  // namespace jaxops
