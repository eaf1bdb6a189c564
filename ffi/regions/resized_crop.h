// A crop, a resize and another crop in one, with boxes and sizes that are data.
#pragma once

#include "ffi/regions/resampling.h"
#include "ffi/regions/shape.h"

namespace jaxops {

// One crop's numbers along one axis: the box of `extent` cells from `start` is resized to `scaled`
// cells, and the crop begins at `offset` among those.
struct Placement {
  int64_t start, extent, scaled, offset;
};

// The numbers of every crop.
struct Placements {
  const int32_t* values;  // (crops, 4, rank)
  int32_t rank;

  JAXOPS_HOST_DEVICE Placement operator()(int64_t crop, int axis) const {
    if (axis + rank < 3) return {0, 1, 1, 0};
    const int32_t* at = values + (4 * crop + 1) * rank + axis - 3;
    return {at[0], at[rank], at[2 * rank], at[3 * rank]};
  }

  // Whether the box has none of an axis of `cells`, or is resized to nothing.
  JAXOPS_HOST_DEVICE bool misses(int64_t crop, int axis, int64_t cells) const {
    const Placement p = (*this)(crop, axis);
    return p.extent < 1 || p.scaled < 1 || p.start >= cells || p.start + p.extent <= 0;
  }

  // For an axis that the box does not miss.
  JAXOPS_HOST_DEVICE Resampler resampler(const Rule& rule, int64_t crop, int axis,
                                         int64_t cells) const {
    bool grows = false;
    for (int i = 0; i < 3; ++i) grows |= lost(crop, i) < 0;
    const Placement p = (*this)(crop, axis);
    const int64_t high = p.extent < cells - p.start ? p.extent : cells - p.start;
    return {rule, p.extent, p.scaled, p.start < 0 ? -p.start : 0, high, grows};
  }

  // Whether the rows shrink so much more than the columns that their pass is worth taking first.
  JAXOPS_HOST_DEVICE bool favours_rows(int64_t crop) const {
    return lost(crop, 1) > 0 && lost(crop, 1) > 2 * lost(crop, 2);
  }

  JAXOPS_HOST_DEVICE int64_t lost(int64_t crop, int axis) const {
    const Placement p = (*this)(crop, axis);
    return p.extent - p.scaled;
  }
};

// Maps the images `x` to their crops `y`, or if `transposed`, the crops `x` to the images `y`. An
// output that has no tap in the image is `y_fill`, and other taps outside it read `x_fill`.
//
// A rule that picks copies opaque elements. Otherwise the types are those of `Weighted`, and
// uint8 in fixed point. A transpose has one float type. `y` is not empty.
struct ResizedCrop : CropShape {
  Placements place;
  Rule rule;
  bool transposed;
  // If not 0, each axis has a pass of its own, from the last to the first, whose results are
  // clipped to [0, ceiling]. The elements are then uint8 in fixed point, or float32.
  int32_t ceiling;
  bool reorders;                // whether those passes heed `favours_rows`
  const void *x_fill, *y_fill;  // an element for each channel
  Buffer x, y;
  Buffer scratch;                       // on CUDA, room for each crop's windows and weights
  int64_t most_weights[3] = {1, 1, 1};  // along each axis of one crop, in rows of equal length
};

void launch(Device device, const ResizedCrop& call);

}  // namespace jaxops
