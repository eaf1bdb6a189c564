#include "ffi/weighted.h"

namespace jaxops {

JAXOPS_HANDLER(weighted, call) {
  Weighted w;
  w.x = call.operand(0);
  w.y = call.result(0);
  if (call.result_count() > 1) w.scratch = call.result(1);
  w.arithmetic = static_cast<Arithmetic>(call.integer("arithmetic"));
  w.weight_type = call.integer("double_weights") ? DType::kF64 : DType::kF32;
  w.steady = call.integer("steady");
  w.plan = decode_plan(call, "plan", call.operand(1), w.x, w.y, w.weight_type);

  const DType in = w.x.type, out = w.y.type;
  const bool bytes = in == DType::kI8 || in == DType::kU8;
  const bool integers = bytes || in == DType::kI16 || in == DType::kU16;
  const bool doubles = w.weight_type == DType::kF64;
  if (w.arithmetic == Arithmetic::kReal) {
    require(in == out ? integers || is_float(in) : bytes && is_float(out) && out != DType::kF64,
            "the element types must be a supported pair");
    require(doubles == (in == DType::kF64), "double weights must go with float64 data");
  } else if (w.arithmetic == Arithmetic::kMean) {
    require(integers && in == out, "an exact mean needs integers of 8 or 16 bits");
  } else {
    require(w.arithmetic == Arithmetic::kFixed, "the arithmetic must be a known one");
    require(in == DType::kU8 && out == in && !doubles, "fixed point needs uint8 and float weights");
  }
  if (w.y.size() > 0) launch(call.device(), w);
}

}  // namespace jaxops
