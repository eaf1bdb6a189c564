#include "ffi/interpolate.h"

#include <algorithm>
#include <span>

#include "ffi/runtime/call.h"
#include "ffi/runtime/elements.h"
#include "ffi/select.h"

namespace jaxops {
namespace {

// What a coordinate counts. jaxops/plans/interpolation.py has the same values.
enum Units { kPixels, kEdges, kCentres };

// `sizes` are the image's, in axis order.
Lookup decode_lookup(const Call& call, const std::vector<int64_t>& orders, const int64_t* sizes) {
  const int64_t rank = orders.size(), taps = call.integer("taps"), units = call.integer("units");
  require(taps == 1 || taps == 2 || (taps == 4 && rank == 2), "the method must be a known one");
  require(units >= kPixels && units <= kCentres, "the units must be known ones");
  Lookup lookup{int32_t(rank),
                int32_t(taps),
                fill_mode(call.integer("mode")),
                units != kPixels,
                call.integer("folds_point") != 0,
                {}};
  int64_t cells = 1;
  for (int k = 0; k < rank; ++k) {
    const int64_t n = sizes[rank - 1 - k];
    require(n > 0 && n <= kLongestSampledAxis && (cells *= n) <= INT32_MAX,
            "an image must have 1 to 2^29 cells on an axis, and under 2^31 in all");
    require(orders[k] >= 0 && orders[k] < taps, "the order of a derivative must be below the taps");
    const double scale = units == kPixels ? 1 : (n - (units == kCentres)) / 2.0;
    lookup.axes[k] = {int32_t(n), int32_t(orders[k]), scale, units == kEdges ? 0.5 : 0};
  }
  return lookup;
}

// The guide has `lead` axes of lists, and the values have the points' axes `sizes`.
void decode_guide(bool matrix, int lead, std::span<const int64_t> sizes, Interpolation& c) {
  const Buffer& guide = c.guide;
  const int rank = c.lookup.rank;
  require(guide.type == DType::kF64 || (guide.type == DType::kF32 && c.image.type != DType::kF64),
          "the guide must be float32 or float64, and float64 for a float64 image");
  c.matrix_rows = 0;
  std::fill_n(c.size, 3, 1);
  if (!matrix) {
    return require(guide.dims.back() == rank && guide.extent(lead, guide.rank() - 1) == c.points,
                   "the grid must have the coordinates of each point");
  }
  const int64_t rows = guide.dims[lead];
  require(guide.dims.back() == rank + 1 && (rows == rank || rows == rank + 1) &&
              std::ssize(sizes) == rank,
          "the matrix and the values must have the image's rank");
  c.matrix_rows = rows;
  for (int k = 0; k < rank; ++k) {
    const int64_t m = sizes[rank - 1 - k];
    require(m > 0 && m <= kLongestSampledAxis, "a warp must make 1 to 2^29 cells on an axis");
    c.size[k] = m;
  }
}

Interpolation decode(const Call& call, const Buffer& image, const Buffer& guide,
                     const Buffer& values) {
  Interpolation c{};
  c.image = image, c.values = values, c.guide = guide;
  const std::vector<int64_t> orders = call.integers("orders");
  const bool matrix = call.integer("matrix");
  const int64_t rank = orders.size(), point_rank = call.integer("point_rank");
  const int64_t plane_rank = call.integer("plane_rank"), inner_rank = call.integer("inner_rank");
  require((rank == 2 || rank == 3) && uint64_t(plane_rank | inner_rank) <= 1 && point_rank >= 0 &&
              point_rank <= values.rank(),
          "the ranks must be those of a layout");
  const int batch_rank = image.rank() - plane_rank - rank - inner_rank;
  const int lead = values.rank() - plane_rank - point_rank - inner_rank;
  require(batch_rank >= 0 && (lead == batch_rank || lead == batch_rank + 1) &&
              c.guide.rank() == lead + (matrix ? 2 : point_rank + 1),
          "the image, the guide and the values must have every axis");

  const int cells = batch_rank + plane_rank, points = lead + plane_rank;  // their first axes
  c.lookup = decode_lookup(call, orders, &image.dims[cells]);
  c.images = image.extent(0, batch_rank), c.fan = values.extent(batch_rank, lead);
  c.planes = image.extent(batch_rank, cells), c.inner = image.extent(cells + rank, image.rank());
  c.cells = image.extent(cells, cells + rank),
  c.points = values.extent(points, points + point_rank);
  require(values.extent(0, batch_rank) == c.images && c.guide.extent(0, lead) == c.lists() &&
              values.extent(lead, points) == c.planes &&
              values.extent(points + point_rank, values.rank()) == c.inner,
          "the image, the guide and the values must agree in their batch and channels");
  decode_guide(matrix, lead, std::span(values.dims).subspan(points, point_rank), c);
  return c;
}

void decode_fill(const Call& call, int position, Interpolation& c) {
  c.fill = call.operand(position);
  require(c.fill.rank() > 0 && c.fill.size() > 0 &&
              (c.fill.dims.back() == 1 || c.fill.dims.back() == c.channels()),
          "the fill must be one value, or one for each channel");
  c.fill_step = c.fill.dims.back() > 1, c.filled = call.integer("filled");
  if (c.lookup.taps == 1) return check_copyable(c.image, c.values), check_copyable(c.image, c.fill);

  const bool wide = c.image.type == DType::kF64;
  for (const Buffer* numbers : {&c.image, &c.values}) with_number(numbers->type, [](auto) {});
  require(
      c.fill.type == (wide ? DType::kF64 : DType::kF32) && wide == (c.values.type == DType::kF64),
      "the fill must be float32, or else it, the image and the values must be float64");
}

}  // namespace

JAXOPS_HANDLER(interpolate, call) {
  if (call.integer("transposed")) {
    Spread c{decode(call, call.result(0), call.operand(1), call.operand(0)), {}};
    require(is_float(c.image.type) && c.values.type == c.image.type,
            "the input and the result must be one float type");
    if (call.result_count() > 1) c.scratch = call.result(1);
    if (c.image.size() > 0) launch(call.device(), c);
  } else {
    Interpolate c{decode(call, call.operand(0), call.operand(1), call.result(0))};
    decode_fill(call, 2, c);
    if (c.values.size() > 0) launch(call.device(), c);
  }
}

JAXOPS_HANDLER(slopes, call) {
  Slopes c{decode(call, call.operand(0), call.operand(2), call.operand(1)), call.result(0)};
  require(c.lookup.taps > 1 && is_float(c.values.type), "nearest and integers have no slopes");
  decode_fill(call, 3, c);
  require(c.slopes.type == c.guide.type &&
              c.slopes.size() == c.guide.size() * (c.matrix_rows ? c.parts() : 1),
          "the result must be like the grid, or hold a matrix for each part");
  if (c.slopes.size() > 0) launch(call.device(), c);
}

}  // namespace jaxops
