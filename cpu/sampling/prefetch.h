// Each stage of a block reads in a burst, and taps jump between rows, so the processor's own
// prefetching does not keep ahead. Every block therefore asks for what later ones will need.
#pragma once

#include "cpu/sampling/block.h"

namespace jaxops::cpu {

// The points of the block after next, in a grid or in its gradient.
void prefetch_points(const Interpolation& c, const Span& span, const Buffer& grid);

// The values of the next block, in some planes.
void prefetch_values(const Interpolation& c, const Span& span, int64_t first, int64_t planes);

// Streams images whose points are dense, at the pace of their blocks and a lead ahead. That brings
// in the whole of a small image before its turn, wherever its points lie, and the rows of a large
// one as a flow reaches them.
class ImageStream {
 public:
  // `images` is `(..., planes, plane_bytes)`, from the image of block `begin` on. The blocks up to
  // `end` are to come.
  ImageStream(const Interpolation& c, const void* images, int64_t planes, int64_t plane_bytes,
              int64_t begin, int64_t end);

  // Call it before each block.
  void advance() { request(step_); }

 private:
  void request(int64_t bytes);

  const void* const images_;
  const int64_t planes_, plane_bytes_;
  int64_t step_ = 0;            // the bytes of a plane for each block
  int64_t image_ = 0, at_ = 0;  // the offsets of the next bytes to request
};

}  // namespace jaxops::cpu
