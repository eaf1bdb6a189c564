#include "ffi/regions/align.h"

#include <utility>

#include "ffi/runtime/call.h"

namespace jaxops {
namespace {

Align decode_level(const Call& call, int level, int levels) {
  Align a;
  a.transposed = call.integer("transposed");
  a.maps = a.transposed ? call.result(0) : call.operand(level);
  a.bins = a.transposed ? call.operand(0) : call.result(0);
  const Buffer boxes = call.operand(levels);
  if (call.result_count() > 1) a.scratch = call.result(1);
  const DType type = a.maps.type;
  const bool bytes = type == DType::kBool || type == DType::kI8 || type == DType::kU8;
  require(
      bytes ? a.bins.type == DType::kF32 && !a.transposed : is_float(type) && a.bins.type == type,
      "the input and the result must be one float type, or bytes and float32");
  const int stacked = call.integer("stacked") != 0;
  require(boxes.type == (type == DType::kF64 ? DType::kF64 : DType::kF32) && boxes.rank() >= 2 &&
              (boxes.dims.back() == 6 || (boxes.dims.back() == 4 && levels == 1 && !stacked)),
          "boxes must be rows of four or six float32, or float64 for float64 data");

  // Axes are counted as if the maps had no stack.
  const int batch_rank = boxes.rank() - 2, rank = a.maps.rank() - stacked;
  const int64_t end = rank - call.integer("inner_rank"), begin = end - 2;
  require(begin >= batch_rank && end <= rank && a.bins.rank() == rank + 1,
          "the input and the result must have every batch, spatial and inner axis");
  a.stacks = a.maps.extent(0, batch_rank);
  a.boxes = {boxes.data,
             boxes.dims[batch_rank],
             a.maps.extent(batch_rank, batch_rank + stacked),
             int32_t(boxes.dims.back()),
             level,
             levels};
  a.planes = a.maps.extent(batch_rank + stacked, begin + stacked);
  a.inner = a.maps.extent(end + stacked, a.maps.rank());
  require(boxes.extent(0, batch_rank) == a.stacks && a.bins.extent(0, batch_rank) == a.stacks &&
              a.bins.dims[batch_rank] == a.boxes.count &&
              a.bins.extent(batch_rank + 1, begin + 1) == a.planes &&
              a.bins.extent(end + 1, a.bins.rank()) == a.inner,
          "the maps, the boxes and the bins must agree in their batch, boxes and channels");

  const double scale = call.real("scale" + std::to_string(level));
  const auto axis_at = [&](int axis) {
    const int64_t n = a.maps.dims[axis + stacked], bins = a.bins.dims[axis + 1];
    const int64_t ratio = call.integer("ratio");
    require(n > 0 && bins > 0 && ratio >= 0 && std::in_range<int32_t>(n | bins | ratio),
            "sizes must be positive, and they and the sampling ratio must fit in 32 bits");
    return BoxAxis{int32_t(n), int32_t(bins), int32_t(ratio), call.integer("aligned") != 0, scale};
  };
  a.y = axis_at(begin);
  a.x = axis_at(begin + 1);
  return a;
}

}  // namespace

JAXOPS_HANDLER(align, call) {
  const int levels = call.operand_count() - 1;
  require(levels == 1 || (levels > 1 && !call.integer("transposed")),
          "there must be a map, and only one for a transpose");
  for (int level = 0; level < levels; ++level) {
    const Align a = decode_level(call, level, levels);
    if (call.result(0).size() > 0) launch(call.device(), a);
  }
}

}  // namespace jaxops
