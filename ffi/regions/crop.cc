#include "ffi/regions/crop.h"

#include "ffi/select.h"

namespace jaxops {

JAXOPS_HANDLER(crop, call) {
  const Buffer x = call.operand(0), guide = call.operand(1), y = call.result(0);
  check_copyable(x, y);
  const FillMode mode = fill_mode(call.integer("mode"));
  const bool transposed = call.integer("transposed");
  const bool sums = transposed && mode != FillMode::kConstant;
  const CropShape shape = decode_crops(call, sums ? y : x, sums ? x : y, guide, 1);
  const Starts start{guide.as<int32_t>(), shape.rank, transposed && !sums ? -1 : 1};
  if (sums) {
    require(x.type == DType::kF32 || x.type == DType::kF64, "sums need float32 or float64");
    if (y.size() > 0) launch(call.device(), Uncrop{shape, start, mode, x, y});
    return;
  }
  const void* values =
      call.operand_count() > 2 ? channel_values(call.operand(2), x, shape) : nullptr;
  const uint64_t fill = call.integer("fill");
  if (y.size() > 0) launch(call.device(), Crop{shape, start, mode, fill, values, x, y});
}

}  // namespace jaxops
