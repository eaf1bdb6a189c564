#include "ffi/select.h"

namespace jaxops {

JAXOPS_HANDLER(select, call) {
  Select s;
  s.x = call.operand(0);
  s.y = call.result(0);
  s.plan = decode_plan(call, "plan", call.operand(1), s.x, s.y);
  check_copyable(s.x, s.y);
  if (s.y.size() > 0) launch(call.device(), s);
}

}  // namespace jaxops
