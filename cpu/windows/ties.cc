// Sums the values whose keys tie with the output's, one axis at a time.
//
// No cell exceeds its window's maximum. So of a window's cells only the greatest can tie with it,
// and of the windows over a cell only the least. The tag is that extreme key, as an integer.
#include "cpu/windows/separable/separable.h"
#include "ffi/maximum.h"

namespace jaxops {
namespace cpu {
namespace {

template <class A>
struct SumGreatest : Operation {
  using Value = A;
  using Payload = TagOf<A>;
  static constexpr bool kTagged = true;
  static constexpr Payload kAbsent = std::numeric_limits<Payload>::min();

  Payload payload(const Window&, int32_t) const { return std::numeric_limits<Payload>::max(); }

  template <int N>
  static JAXOPS_INLINE State<A, N> empty() {
    return {Vec<A, N>{}, splat<Vec<Payload, N>>(kAbsent)};
  }

  template <bool kPadded, int N>
  static JAXOPS_INLINE State<A, N> next(State<A, N> best, State<A, N> tap, Vec<Payload, N> limit) {
    if constexpr (kPadded) tap.tag = min(tap.tag, limit);
    const auto top = max(best.tag, tap.tag);
    return {(best.tag == top ? best.value : 0) + (tap.tag == top ? tap.value : 0), top};
  }
};

// Values of T with keys of T. A key reads as an integer in the same order, or in the opposite one
// if the port's constant is -1. The zeros are equal, as are all NaNs, which lie beyond infinity.
template <class T, class A>
struct Keyed {
  static constexpr Access kAccess = kAccessOf<A, T> == Access::kAll ? Access::kAll : Access::kCopy;
  static constexpr int kItemSize = sizeof(T);

  template <int N>
  static JAXOPS_INLINE Vec<TagOf<A>, N> key(const Port& port, int64_t i) {
    using Tags = Vec<TagOf<A>, N>;
    constexpr TagOf<A> kTop = std::numeric_limits<TagOf<A>>::max();
    const auto x = load_as<A, N>(port.tags<T>() + i) + 0;  // -0 + 0 is 0
    const Tags bits = Tags(x) | (x != x);
    const Tags ordered = x < 0 ? bits ^ kTop : bits & kTop;
    const Tags flip = splat<Tags>(port.constant);
    return (ordered ^ flip) - flip;
  }

  template <int N>
  static JAXOPS_INLINE State<A, N> load(const Port& port, int64_t i) {
    return {load_as<A, N>(port.values<T>() + i), key<N>(port, i)};
  }

  template <int N>
  static JAXOPS_INLINE void store(const Port& port, int64_t i, const State<A, N>& state) {
    store_as(port.values<T>() + i, state.tag == key<N>(port, i) ? state.value : 0);
  }
};

template <class T, class A>
void ties(Device device, const Ties& call) {
  using Op = SumGreatest<A>;
  const Axis* a = call.plan.axes;
  run_separable<Keyed<T, A>, Keyed<T, A>>(
      device, call.plan, std::array{Op{{a[0]}}, Op{{a[1]}}, Op{{a[2]}}}, Order::kCheapest,
      {call.values.data, call.in_keys.data, 0, -call.routing},
      {call.out.data, call.out_keys.data, 0, -call.routing});
}

}  // namespace
}  // namespace cpu

void launch(Device device, const Ties& call) {
  using namespace cpu;
  prepare_result(call.out);
  const Axis* a = call.plan.axes;
  const bool drifts = int64_t{a[0].taps} + a[1].taps + a[2].taps > kLongestFloatSum;
  with_float(call.out.type,
             [&]<class T>(T) { (drifts ? ties<T, double> : ties<T, SumOf<T>>)(device, call); });
}

}  // namespace jaxops
