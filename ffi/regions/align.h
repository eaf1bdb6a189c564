// RoIAlign, and its transpose. A call on a pyramid is one launch for each of its levels.
#pragma once

#include "ffi/regions/samples.h"
#include "ffi/runtime/elements.h"

namespace jaxops {

// Rows of x1, y1, x2, y2, in the type in which sums are made. With 6 columns, each also names an
// image in its stack, and a level.
struct BoxList {
  // For a box on another level, and for one on no level, whose zeros the first level writes.
  static constexpr int64_t kElsewhere = -2, kNowhere = -1;

  const void* values;  // (stacks, count, columns)
  int64_t count, stack;
  int32_t columns, level, levels;

  template <class A>
  JAXOPS_HOST_DEVICE const A* row(int64_t box) const {
    return static_cast<const A*>(values) + box * columns;
  }

  // The image of this level that a box reads, within its stack.
  template <class A>
  JAXOPS_HOST_DEVICE int64_t image(int64_t box) const {
    if (columns == 4) return 0;
    const double own_image = row<A>(box)[4], own_level = row<A>(box)[5];
    if (own_image >= 0 && own_image < stack && own_level >= 0 && own_level < levels)
      return int32_t(own_level) == level ? int64_t(own_image) : kElsewhere;
    return level == 0 ? kNowhere : kElsewhere;
  }
};

// `maps` is (stacks, boxes.stack, planes, y.n, x.n, inner) and `bins` is (stacks, boxes.count,
// planes, y.bins, x.bins, inner). They have one float type, or the maps are bytes and the bins
// float32. `bins` is the result, or `maps` if `transposed`, and the result is not empty.
struct Align {
  int64_t stacks, planes, inner;
  BoxList boxes;
  BoxAxis y, x;
  bool transposed;
  Buffer maps, bins;
  Buffer scratch;  // on CUDA, room for the samples of every box

  int64_t images() const { return stacks * boxes.stack; }
  int64_t all_boxes() const { return stacks * boxes.count; }
};

// Calls f(T{}, Bin{}) for the C++ types of the maps and of the bins.
template <class F>
void with_types(const Align& a, F&& f) {
  if (a.maps.type == DType::kI8) return f(int8_t{}, float{});
  if (!is_float(a.maps.type)) return f(uint8_t{}, float{});
  with_float(a.maps.type, [&](auto element) { f(element, element); });
}

void launch(Device device, const Align& call);

}  // namespace jaxops
