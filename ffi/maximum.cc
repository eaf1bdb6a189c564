#include "ffi/maximum.h"

#include <limits>

namespace jaxops {
namespace {

void check_winners(const Plan& plan, const Buffer& winners, const Buffer& like) {
  require(winners.dims == like.dims, "there must be one winner per window");
  if (winners.type == DType::kU8) {
    require(double(plan.axes[0].taps) * plan.axes[1].taps * plan.axes[2].taps <= 256,
            "uint8 winners need windows of at most 256 cells");
  } else {
    require(winners.type == DType::kI32, "winners must be uint8 or int32");
    require(plan.in_plane() <= std::numeric_limits<int32_t>::max(),
            "int32 winners need a plane of fewer than 2^31 cells");
  }
}

void check_values(const Buffer& values, const Buffer& out) {
  require(is_float(values.type) && out.type == values.type, "derivatives must be one float type");
}

}  // namespace

JAXOPS_HANDLER(maximum, call) {
  Maximum m;
  m.x = call.operand(0);
  m.y = call.result(0);
  m.plan = decode_plan(call, "plan", call.operand(1), m.x, m.y);
  require(m.y.type == m.x.type && m.x.type != DType::kOther,
          "the input and the result must be one supported type");
  int next = 1;
  if (call.integer("winners")) {
    m.winners = call.result(next++);
    check_winners(m.plan, m.winners, m.y);
  }
  if (call.result_count() > next) m.scratch = call.result(next);
  if (m.y.size() > 0) launch(call.device(), m);
}

JAXOPS_HANDLER(route, call) {
  Route r;
  r.values = call.operand(0);
  r.winners = call.operand(1);
  r.out = call.result(0);
  r.plan = decode_plan(call, "plan", call.operand(2), r.out, r.values);
  r.transposed = decode_plan(call, "transposed", call.operand(3), r.values, r.out);
  check_values(r.values, r.out);
  check_winners(r.plan, r.winners, r.values);
  if (r.out.size() > 0) launch(call.device(), r);
}

JAXOPS_HANDLER(pick, call) {
  Pick p;
  p.values = call.operand(0);
  p.winners = call.operand(1);
  p.out = call.result(0);
  p.plan = decode_plan(call, "plan", call.operand(2), p.values, p.out);
  check_values(p.values, p.out);
  check_winners(p.plan, p.winners, p.out);
  if (p.out.size() > 0) launch(call.device(), p);
}

JAXOPS_HANDLER(ties, call) {
  Ties t;
  t.values = call.operand(0);
  t.in_keys = call.operand(1);
  t.out_keys = call.operand(2);
  t.out = call.result(0);
  t.plan = decode_plan(call, "plan", call.operand(3), t.values, t.out);
  t.routing = call.integer("routing");
  check_values(t.values, t.out);
  require(t.in_keys.type == t.out.type && t.out_keys.type == t.out.type &&
              t.in_keys.dims == t.values.dims && t.out_keys.dims == t.out.dims,
          "keys must have the type and the shape of their values");
  if (t.out.size() > 0) launch(call.device(), t);
}

}  // namespace jaxops
