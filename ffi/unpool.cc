#include "ffi/unpool.h"

#include <algorithm>
#include <utility>

#include "ffi/runtime/call.h"
#include "ffi/select.h"

namespace jaxops {

JAXOPS_HANDLER(unpool, call) {
  Unpool u;
  u.in = call.operand(0);
  u.indices = call.operand(1);
  u.out = call.result(0);
  if (call.result_count() > 1) u.scratch = call.result(1);
  u.transposed = call.integer("transposed");
  check_copyable(u.in, u.out);

  const Buffer &values = u.transposed ? u.out : u.in, &planes = u.transposed ? u.in : u.out;
  require(u.indices.type == DType::kI32 && u.indices.dims == values.dims,
          "there must be one int32 index per value");
  const int64_t rank = call.integer("spatial_rank"), inner_rank = call.integer("inner_rank");
  require(rank > 0 && inner_rank >= 0 && rank + inner_rank <= values.rank() &&
              planes.rank() == values.rank(),
          "the input and the result must have every spatial and inner axis");
  const int end = values.rank() - inner_rank, begin = end - rank;
  u.outer = values.extent(0, begin);
  u.inner = values.extent(end, values.rank());
  require(planes.extent(0, begin) == u.outer && planes.extent(end, planes.rank()) == u.inner,
          "the input and the result may differ only in their spatial axes");
  const int64_t count = values.extent(begin, end), cells = planes.extent(begin, end);
  require(std::min(count, cells) > 0 && std::in_range<int32_t>(std::max(count, cells)),
          "a plane must have between 1 and 2^31 - 1 cells");
  u.count = count;
  u.cells = cells;
  if (u.out.size() > 0) launch(call.device(), u);
}

}  // namespace jaxops
