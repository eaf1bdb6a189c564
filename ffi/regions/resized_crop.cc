#include "ffi/regions/resized_crop.h"

#include "ffi/select.h"

namespace jaxops {
namespace {

constexpr double kLargestRadius = 8, kLargestParameter = 1e6;

template <class Enum>
Enum option(const Call& call, const char* name, Enum last) {
  const int64_t value = call.integer(name);
  require(value >= 0 && value <= int64_t(last), "a rule's options must be known ones");
  return Enum(value);
}

Rule decode_rule(const Call& call) {
  const Rule r{option(call, "weighing", Weighing::kRunningSum),
               option(call, "origin", Origin::kInputIfAlone),
               option(call, "fixed", FixedPoint::kShort),
               option(call, "stretches", true),
               option(call, "clamps", true),
               call.real("radius"),
               call.real("parameter")};
  const bool whole = r.radius >= 1 && r.radius <= kLargestRadius && r.radius == floor(r.radius);
  require(r.weighing < Weighing::kBox ? whole : r.radius == 0.5 && !r.clamps,
          "a rule's radius must suit its weights");
  require(r.weighing < Weighing::kBox || r.picks() || r.stretches, "a mean must cover its output");
  require(fabs(r.parameter) <= kLargestParameter, "a filter's coefficient must be moderate");
  return r;
}

void check_types(const ResizedCrop& c) {
  const DType in = c.x.type, out = c.y.type;
  if (c.rule.fixed != FixedPoint::kNo) {
    require(in == DType::kU8 && out == in && c.ceiling == 255 && c.rule.filters() && !c.transposed,
            "fixed point needs a filter and uint8");
  } else if (c.ceiling != 0) {
    require(in == DType::kF32 && out == in && c.ceiling > 0 && c.rule.filters() && !c.transposed,
            "clipped passes need a filter, and fixed point or float32");
  } else if (c.transposed) {
    require(is_float(in) && out == in, "a transpose must have one float type");
  } else if (c.rule.picks()) {
    check_copyable(c.x, c.y);
  } else {
    const bool bytes = in == DType::kI8 || in == DType::kU8;
    require(in == out ? bytes || in == DType::kI16 || in == DType::kU16 || is_float(in)
                      : bytes && is_float(out) && out != DType::kF64,
            "the element types must be a supported pair");
  }
}

}  // namespace

JAXOPS_HANDLER(resized_crop, call) {
  const Buffer x = call.operand(0), guide = call.operand(1), y = call.result(0);
  const bool transposed = call.integer("transposed");
  const CropShape shape = decode_crops(call, transposed ? y : x, transposed ? x : y, guide, 2);
  require(guide.dims[guide.rank() - 2] == 4, "a crop must have four numbers for each axis");
  ResizedCrop c{shape,
                {guide.as<int32_t>(), shape.rank},
                decode_rule(call),
                transposed,
                int32_t(call.integer("ceiling")),
                call.integer("reorders") != 0,
                channel_values(call.operand(2), x, shape),
                channel_values(call.operand(3), y, shape),
                x,
                y,
                call.result_count() > 1 ? call.result(1) : Buffer{}};
  check_types(c);
  const std::vector<int64_t> most = call.integers("most_weights");
  require(std::ssize(most) == c.rank, "each axis must have a bound on its weights");
  for (int i = 0; i < c.rank; ++i) {
    require(most[i] > 0 && most[i] <= INT32_MAX, "an axis's weights must be fewer than 2^31");
    c.most_weights[3 - c.rank + i] = most[i];
  }
  if (y.size() > 0) launch(call.device(), c);
}

}  // namespace jaxops
