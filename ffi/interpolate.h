// Interpolation at points, and its two gradients.
#pragma once

#include "ffi/points.h"

namespace jaxops {

// The gradient in a matrix comes in parts, one for each run of this many points.
constexpr int kPointsPerPart = 128;

// Each image has `fan` lists of `points`. Sums are made in float64 for a float64 image, whose guide
// is float64 too, and otherwise in float32.
struct Interpolation {
  Lookup lookup;
  int64_t images, fan, planes, cells, inner, points;
  // 0 if the guide is a grid, (images, fan, points, rank). Otherwise it is (images, fan,
  // matrix_rows, rank + 1), and takes each position in `size`, which is in x, y, z order, to a
  // point.
  int32_t matrix_rows, size[3];
  Buffer guide;
  Buffer image;   // (images, planes, cells, inner), with under 2^31 cells
  Buffer values;  // (images, fan, planes, points, inner)
  // The fill of channel c is at c * fill_step. It has the type of the sums, or for nearest that of
  // the image. It need not be read unless `filled`.
  Buffer fill;
  int64_t fill_step;
  bool filled;

  int64_t lists() const { return images * fan; }
  int64_t channels() const { return planes * inner; }
  int64_t parts() const { return ceil_div<int64_t>(points, kPointsPerPart); }
  int taps() const { return lookup.taps * lookup.taps * (lookup.rank == 3 ? lookup.taps : 1); }
};

// Writes `values`, which are not empty. Nearest copies opaque elements.
struct Interpolate : Interpolation {};

// The transpose: writes `image`, which is not empty and has the float type of `values`.
struct Spread : Interpolation {
  Buffer scratch;  // on CUDA, 20 bytes for each element of the image
};

// The gradient in the guide, for the cotangent `values`. It has the guide's type and is not empty.
// A grid's has its shape, and a matrix's is (images, fan, parts, matrix_rows, rank + 1).
struct Slopes : Interpolation {
  Buffer slopes;
};

void launch(Device device, const Interpolate& call);
void launch(Device device, const Spread& call);
void launch(Device device, const Slopes& call);

}  // namespace jaxops
