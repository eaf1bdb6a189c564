// For kernels in which a thread owns one element of some images, or of their crops.
#pragma once

#include "cuda/device/flat_grid.cuh"
#include "ffi/regions/shape.h"

namespace jaxops::cuda {

struct Element {
  int64_t image, plane, channel;
  int32_t z, y, x;
};

// Finds the element of an array (images, planes, sizes..., inner) that has a flat index.
class Cursor {
 public:
  Cursor(const CropShape& s, const int64_t (&sizes)[3])
      : planes_(s.planes), depth_(sizes[0]), height_(sizes[1]), width_(sizes[2]), inner_(s.inner) {}

  JAXOPS_DEVICE Element at(int64_t index) const {
    const int64_t channel = inner_.peel(index);
    const int32_t x = width_.peel(index), y = height_.peel(index), z = depth_.peel(index);
    const int64_t plane = planes_.peel(index);
    return {index, plane, channel, z, y, x};
  }

 private:
  WideDivider planes_, depth_, height_, width_, inner_;
};

}  // namespace jaxops::cuda
