// The engine behind sums, maxima and their derivatives: an operation folds one axis at a time.
#pragma once

#include "cpu/windows/separable/tiles.h"
#include "cpu/windows/strategies.h"

namespace jaxops::cpu {

// Folds `in`, in the format In, into `out`, in the format Out. `ops` has an operation per axis.
template <class In, class Out, class Op>
void run_separable(Device device, const Plan& plan, const std::array<Op, 3>& ops, Order order,
                   Port in, Port out, Finish finish = {}) {
  using A = typename Op::Value;
  using Own = Native<A, Op::kTagged>;
  if (!finish && Strategies::take(device, plan, ops, In{}, in, Out{}, out)) return;
  auto make = [&ops](const Stage& stage, bool reads_in, bool writes_out) {
    auto between = [&](auto from, auto to) {
      return Strategies::make(stage.strategy, stage.lines, ops[stage.axis], from, to);
    };
    if (reads_in && !std::is_same_v<In, Own>) return between(In{}, Own{});
    return writes_out ? between(Own{}, Out{}) : between(Own{}, Own{});
  };
  Traits traits = kTraitsOf<Op>;
  traits.order = order;
  traits.in_access = In::kAccess, traits.out_access = Out::kAccess;
  traits.positional = ops[0].positional, traits.tagged = in.tag_array != nullptr;
  const Schedule schedule = make_schedule(plan, traits);
  if (!finish && Strategies::take(device, plan, ops, traits, schedule, In{}, in, Out{}, out))
    return;
  run_tiles(device, plan, schedule,
            {.traits = traits,
             .in = in,
             .out = out,
             .in_size = In::kItemSize,
             .out_size = Out::kItemSize,
             .copy_in = copy_lines<A, In, Own>,
             .copy_out = copy_lines<A, Own, Out>,
             .new_pass = make,
             .finish = std::move(finish)});
}

// A plan in which the trailing axes that are pooled whole, with no channels after them, are one
// long axis: the rows of a small plane are too short for vectors. Weights are of type W.
template <class W>
class Flattened {
 public:
  Flattened(const Plan& original, bool weighted) : plan(original) {
    if (plan.inner != 1 || !whole(plan.axes[2], weighted)) return;
    for (int i = 1; i >= 0 && whole(plan.axes[i], weighted); --i) {
      Axis &a = plan.axes[i], &last = plan.axes[2];
      if (int64_t{a.n} * last.n > std::numeric_limits<int32_t>::max()) return;
      if (weighted) weight_ = a.weight<W>(a.window(0), 0) * last.weight<W>(last.window(0), 0);
      window_ = {0, a.n * last.n, 0};
      last = single(window_, weight_);
      a = single(kUnitWindow, kUnitWeight);
    }
  }
  Flattened(const Flattened&) = delete;

  Plan plan;

 private:
  static bool whole(const Axis& a, bool weighted) {
    return a.m == 1 && a.window(0).count == a.n && !(weighted && a.weight_step);
  }

  static Axis single(const Window& window, const W& weight) {
    Axis a{};
    a.m = a.step = a.period = a.weight_count = 1;
    a.n = a.taps = a.advance = a.high = a.regular = window.count;
    a.windows = &window;
    a.weights = &weight;
    return a;
  }

  static constexpr Window kUnitWindow{0, 1, 0};
  static constexpr W kUnitWeight = 1;
  Window window_{};
  W weight_ = 1;
};

}  // namespace jaxops::cpu
