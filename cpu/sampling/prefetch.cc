#include "cpu/sampling/prefetch.h"

namespace jaxops::cpu {
namespace {

constexpr int64_t kLine = 64;
// How far an image streams ahead. Much more leaves the second-level cache before it is used.
constexpr int64_t kLead = 128 << 10;
// More than this for a block would push its own data out of the first-level cache.
constexpr int64_t kMostBytes = 16 << 10;

void prefetch_bytes(const void* data, int64_t start, int64_t count) {
  for (int64_t at = start; at < start + count; at += kLine) prefetch(data, at);
}

}  // namespace

void prefetch_points(const Interpolation& c, const Span& span, const Buffer& grid) {
  if (c.matrix_rows) return;
  const int64_t bytes = c.lookup.rank * grid.item_size;
  const int64_t first = span.list * c.points + span.first + 2 * kBlock;
  prefetch_bytes(grid.data, first * bytes, span.count * bytes);
}

void prefetch_values(const Interpolation& c, const Span& span, int64_t first, int64_t planes) {
  const int64_t item = c.values.item_size, bytes = span.count * c.inner * item;
  if (planes * bytes > kMostBytes) return;
  for (int64_t plane = first; plane < first + planes; ++plane) {
    prefetch_bytes(c.values.data, span.values_at(c, plane) * item + bytes, bytes);
  }
}

ImageStream::ImageStream(const Interpolation& c, const void* images, int64_t planes,
                         int64_t plane_bytes, int64_t begin, int64_t end)
    : images_(images), planes_(planes), plane_bytes_(plane_bytes) {
  const int64_t blocks = c.fan * c.parts();
  const bool dense = c.fan * c.points * 4 >= c.cells;
  if (!dense || planes == 0 || planes * plane_bytes > kMostBytes * blocks) return;
  step_ = ceil_div(plane_bytes, blocks), at_ = begin % blocks * step_;
  request(min(min(plane_bytes, kLead / planes), (end - begin) * step_));
}

void ImageStream::request(int64_t bytes) {
  while (bytes > 0) {
    if (at_ >= plane_bytes_) at_ = 0, image_ += planes_ * plane_bytes_;
    const int64_t count = min(bytes, plane_bytes_ - at_);
    for (int64_t plane = 0; plane < planes_; ++plane) {
      prefetch_bytes(images_, image_ + plane * plane_bytes_ + at_, count);
    }
    at_ += count, bytes -= count;
  }
}

}  // namespace jaxops::cpu
