#include "ffi/runtime/plan.h"

#include <algorithm>
#include <limits>
#include <span>

namespace jaxops {
namespace {

constexpr int kPlanFields = 2, kAxisFields = 16;

int32_t narrow(int64_t value) {
  require(value == static_cast<int32_t>(value), "a plan's fields must fit in 32 bits");
  return static_cast<int32_t>(value);
}

Axis decode_axis(const int64_t* field, const Buffer& table, int weight_words) {
  Axis a;
  for (int32_t* to :
       {&a.n, &a.m, &a.step, &a.taps, &a.period, &a.advance, &a.low, &a.high, &a.regular, &a.origin,
        &a.loop_start, &a.repeats, &a.weight_step, &a.weight_count}) {
    *to = narrow(*field++);
  }
  require(std::min({a.n, a.m, a.step, a.taps, a.period, a.advance}) > 0 &&
              std::min({a.regular, a.loop_start, a.repeats, a.weight_step, a.weight_count}) >= 0,
          "a plan's sizes must be positive");
  require(a.taps <= a.n && narrow(int64_t{a.high} - a.low) >= 0,
          "a plan's windows must fit their axis");
  require(a.regular == 0 || (a.period == 1 && a.taps <= a.regular),
          "a regular axis must have a period of 1 and no longer window");
  require(a.repeats == 0 || (a.loop_start + (a.repeats + int64_t{1}) * a.period <= a.m &&
                             int64_t{a.repeats} * a.advance < a.n),
          "a plan's loop must lie inside its axis");

  const int64_t words = table.dims.back(), windows_at = narrow(field[0]),
                weights_at = narrow(field[1]);
  require(windows_at >= 0 && windows_at + int64_t{3} * a.entries() <= words && weights_at >= 0 &&
              weights_at % 2 == 0 && weights_at + int64_t{a.weight_count} * weight_words <= words,
          "a plan must lie inside its table");
  a.windows = reinterpret_cast<const Window*>(table.as<int32_t>() + windows_at);
  a.weights = table.as<int32_t>() + weights_at;
  return a;
}

// This runs on every call, so it has no branch.
void check_windows(const Axis& a, bool weighted) {
  const uint32_t taps = a.taps, step = a.step, weight_step = a.weight_step;
  require(int64_t{a.taps - 1} * a.step < a.n &&
              int64_t{a.taps - 1} * a.weight_step <= std::numeric_limits<int32_t>::max(),
          "a plan's windows must fit their axis");
  auto valid = [&](int32_t begin, int32_t end, uint32_t inputs) {
    int32_t signs = 0;
    uint32_t most = 0, last_input = 0, last_weight = 0;
    for (const Window& w : std::span(a.windows + begin, end - begin)) {
      const uint32_t last = std::max(w.count, 1) - 1;
      signs |= w.first | w.count | w.offset;
      most = std::max(most, last);
      last_input = std::max(last_input, w.first + last * step);
      last_weight = std::max(last_weight, w.offset + last * weight_step);
    }
    return signs >= 0 && most < taps && last_input < inputs &&
           (!weighted || last_weight < uint32_t(a.weight_count));
  };
  const int32_t looped = a.repeats ? a.loop_start : 0;
  require(valid(0, looped, a.n) && valid(looped, a.entries(), a.n - a.repeats * a.advance),
          "a plan's windows must be in bounds");
}

}  // namespace

Plan decode_plan(const Call& call, const char* name, const Buffer& table, const Buffer& in,
                 const Buffer& out, DType weight_type) {
  const std::vector<int64_t> fields = call.integers(name);
  require(fields.size() == kPlanFields + 3 * kAxisFields, "a plan must describe three axes");
  const int spatial_rank = narrow(fields[0]), inner_rank = narrow(fields[1]);
  require(spatial_rank >= 1 && spatial_rank <= 3 && (inner_rank == 0 || inner_rank == 1),
          "a plan must have 1 to 3 spatial axes and at most one inner axis");
  const int batch_rank = in.rank() - spatial_rank - inner_rank;
  require(batch_rank >= 0, "the input must have every axis of the plan");
  require(table.type == DType::kI32 && table.rank() > 0 && table.size() > 0,
          "a plan's table must be an int32 array");

  Plan plan;
  plan.outer = in.extent(0, batch_rank);
  plan.inner = in.extent(batch_rank + spatial_rank, in.rank());
  const int weight_words = weight_type == DType::kF64 ? 2 : weight_type == DType::kF32;
  std::vector<int64_t> out_dims = in.dims;
  for (int i = 0; i < 3; ++i) {
    const Axis& a = plan.axes[i] =
        decode_axis(&fields[kPlanFields + i * kAxisFields], table, weight_words);
    const int axis = i - (3 - spatial_rank);
    if (axis < 0) {
      require(a.n == 1 && a.m == 1, "a plan's unused axes must have length 1");
    } else {
      require(in.dims[batch_rank + axis] == a.n, "the input must have the plan's shape");
      out_dims[batch_rank + axis] = a.m;
    }
    if (kHostMemory) check_windows(a, weight_words > 0);
  }
  require(out.dims == out_dims, "the result must have the plan's shape");
  return plan;
}

}  // namespace jaxops
