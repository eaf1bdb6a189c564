// The shapes of images and of the crops that are taken from them.
#pragma once

#include "ffi/runtime/call.h"

namespace jaxops {

// The images are (images, planes, n0, n1, n2, inner), and their crops are (images, fan, planes, m0,
// m1, m2, inner). With fewer than three spatial axes, the leading ones have length 1.
struct CropShape {
  int64_t images, fan, planes, inner;
  int64_t n[3], m[3];
  int rank;

  JAXOPS_HOST_DEVICE int64_t crops() const { return images * fan; }
  JAXOPS_HOST_DEVICE int64_t image_size() const { return planes * n[0] * n[1] * n[2] * inner; }
  JAXOPS_HOST_DEVICE int64_t crop_size() const { return planes * m[0] * m[1] * m[2] * inner; }
};

// `guide` is int32, and has `guide_rank` axes for each crop, of which the last is the spatial axes.
// It and the crops may have an axis for the fan, after the batch axes of the images.
inline CropShape decode_crops(const Call& call, const Buffer& images, const Buffer& crops,
                              const Buffer& guide, int guide_rank) {
  require(guide.type == DType::kI32 && guide.rank() >= guide_rank && guide.dims.back() >= 1 &&
              guide.dims.back() <= 3,
          "starts must be int32, with 1 to 3 for each image");
  CropShape s;
  s.rank = guide.dims.back();
  const int fanned = crops.rank() - images.rank(), batch_rank = guide.rank() - guide_rank - fanned;
  const int64_t end = images.rank() - call.integer("inner_rank"), begin = end - s.rank;
  require((fanned == 0 || fanned == 1) && batch_rank >= 0 && begin >= batch_rank &&
              end <= images.rank(),
          "the input and the result must have every batch, spatial and inner axis");
  for (int i = 0; i < images.rank(); ++i) {
    const int64_t n = images.dims[i], m = crops.dims[i < batch_rank ? i : i + fanned];
    require(i >= begin && i < end ? n > 0 && m > 0 && (n | m) <= INT32_MAX : m == n,
            "the result may differ from the input only in spatial axes, which must have cells");
  }
  for (int i = 0; i < batch_rank + fanned; ++i) {
    require(guide.dims[i] == crops.dims[i], "each crop must have its start");
  }
  s.images = images.extent(0, batch_rank);
  s.fan = crops.extent(batch_rank, batch_rank + fanned);
  s.planes = images.extent(batch_rank, begin);
  s.inner = images.extent(end, images.rank());
  for (int i = 0; i < 3; ++i) {
    s.n[i] = i + s.rank < 3 ? 1 : images.dims[end + i - 3];
    s.m[i] = i + s.rank < 3 ? 1 : crops.dims[end + fanned + i - 3];
  }
  return s;
}

// The elements of `table`, which has one like those of `array` for each channel.
inline const void* channel_values(const Buffer& table, const Buffer& array, const CropShape& s) {
  require(table.type == array.type && table.item_size == array.item_size && table.rank() > 0 &&
              table.dims.back() == s.planes * s.inner && table.size() >= table.dims.back(),
          "the fill must have an element of the array's type for each channel");
  return table.data;
}

}  // namespace jaxops
