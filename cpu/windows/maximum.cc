// The maximum of each window, and its winner.
//
// The tag is the winner so far. Passes go from the last axis to the first, and a later tap must be
// greater to win, which leaves the first maximum in row-major order.
#include "ffi/maximum.h"

#include "cpu/simd/greatest.h"
#include "cpu/windows/separable/separable.h"

namespace jaxops {
namespace cpu {
namespace {

template <class A, bool kWinners>
struct Max : Operation {
  using Value = A;
  using Payload = TagOf<A>;
  static constexpr bool kTagged = kWinners, kIdempotent = true, kReducible = true;
  static constexpr bool kPairs = std::is_floating_point_v<A> && !kWinners;
  using Limits = std::numeric_limits<A>;
  static constexpr A kLowest = Limits::has_infinity ? -Limits::infinity() : Limits::min();

  // A winner is the sum of its taps' payloads. That of an empty window stays negative.
  Payload increment = 0, pitch = 0;  // for each tap, and for each input before the window

  Payload payload(const Window& w, int32_t t) const {
    return kWinners ? w.first * pitch + t * increment : 0;
  }

  template <int N>
  static JAXOPS_INLINE State<A, N> empty() {
    return {splat<Vec<A, N>>(kLowest), splat<Vec<Payload, N>>(std::numeric_limits<Payload>::min())};
  }

  template <int N>
  static JAXOPS_INLINE State<A, N> first(State<A, N> tap, Vec<Payload, N> code) {
    return {tap.value, tap.tag + code};
  }

  template <bool kPadded, int N>
  static JAXOPS_INLINE State<A, N> next(State<A, N> best, State<A, N> tap, Vec<Payload, N> code) {
    if constexpr (kWinners) {
      const auto wins = beats(tap.value, best.value);
      const auto value = std::is_integral_v<A> ? max(tap.value, best.value)
                         : wins                ? tap.value
                                               : best.value;
      return {value, wins ? tap.tag + code : best.tag};
    } else {
      return merge(best, tap);
    }
  }

  template <int N>
  static JAXOPS_INLINE State<A, N> merge(State<A, N> a, State<A, N> b) {
    if constexpr (kWinners) {
      const auto wins = beats(b.value, a.value) | (~beats(a.value, b.value) & (b.tag < a.tag));
      return {wins ? b.value : a.value, wins ? b.tag : a.tag};
    } else if constexpr (std::is_integral_v<A>) {
      return {max(a.value, b.value)};
    } else {
      return {greatest(a.value, b.value)};
    }
  }

  template <int N>
  static JAXOPS_INLINE State<A, N> next_two(State<A, N> best, State<A, N> a, State<A, N> b) {
    return {greatest(best.value, a.value, b.value)};
  }

  template <int N>
  JAXOPS_INLINE Vec<Payload, N> spread(const Window& w, int32_t t, int32_t) const {
    return iota<Vec<Payload, N>>() * increment + payload(w, t);
  }

  template <class V>
  static JAXOPS_INLINE MaskOf<V> beats(V a, V b) {
    if constexpr (std::is_integral_v<A>) return a > b;
    return ~(a <= b) & (b == b);
  }
};

// Both kinds of 16-bit float share their kernels. The constant of their ports is their infinity.
template <class T>
constexpr int16_t kInfinityOf = std::is_same_v<T, BF16> ? 0x7f80 : 0x7c00;

template <int N>
struct Halves {
  using V = Vec<int16_t, N>;

  JAXOPS_INLINE Halves(const Port& port, int64_t i) {
    const V bits = in_register(load<N>(port.values<int16_t>() + i));
    negative = splat<V>(int16_t(0x8001 + port.constant)) > bits;
    ordered = (bits & 0x7fff) ^ negative;
  }

  V negative;  // all ones if so, which a NaN is not
  V ordered;   // an integer in the same order, with NaN on top
};

// As integers, which gives twice the lanes of a float. The lowest integer reads as -inf.
struct OrderedHalves {
  static constexpr Access kAccess = kSpecialised ? Access::kRuns : Access::kCopy;
  static constexpr int kItemSize = 2;

  template <int N>
  static JAXOPS_INLINE State<int16_t, N> load(const Port& port, int64_t i) {
    return {Halves<N>(port, i).ordered};
  }

  template <int N>
  static JAXOPS_INLINE void store(const Port& port, int64_t i, const State<int16_t, N>& state) {
    const auto key = max(state.value, splat<Vec<int16_t, N>>(~port.constant));
    cpu::store(port.values<int16_t>() + i, key ^ (key >> 15 & 0x7fff));
  }
};

// The same with winners, so the zeros are one integer, and so are the NaNs. The tag is twice the
// winner, plus the sign.
struct TaggedHalves : OrderedHalves {
  template <int N>
  static JAXOPS_INLINE State<int16_t, N> load(const Port& port, int64_t i) {
    const Halves<N> x(port, i);
    return {min(x.ordered - x.negative, splat<Vec<int16_t, N>>(port.constant + 1)), -x.negative};
  }

  template <int N>
  static JAXOPS_INLINE void store(const Port& port, int64_t i, const State<int16_t, N>& state) {
    using V = Vec<int16_t, N>;
    const V infinity = splat<V>(port.constant), empty = state.tag < 0;
    const V key = empty ? infinity : state.value,
            sign = V(Vec<uint16_t, N>(state.tag | empty) << 15);
    cpu::store(port.values<int16_t>() + i, (key < 0 ? -key : key) | (key > infinity) | sign);
    store_as(port.tags<uint8_t>() + i, state.tag >> 1 & 255);
  }
};

// uint16, as the int16 in the same order.
struct OrderedShorts : OrderedHalves {
  static constexpr int16_t kSign = std::numeric_limits<int16_t>::min();

  template <int N>
  static JAXOPS_INLINE State<int16_t, N> load(const Port& port, int64_t i) {
    return {cpu::load<N>(port.values<int16_t>() + i) ^ kSign};
  }

  template <int N>
  static JAXOPS_INLINE void store(const Port& port, int64_t i, const State<int16_t, N>& state) {
    cpu::store(port.values<int16_t>() + i, state.value ^ kSign);
  }
};

template <class A, class Format>
void values_only(Device device, const Plan& plan, Port in, Port out) {
  using Op = Max<A, false>;
  const Axis* a = plan.axes;
  run_separable<Format, Format>(device, plan, std::array{Op{{a[0]}}, Op{{a[1]}}, Op{{a[2]}}},
                                Order::kCheapest, in, out);
}

// Of the types whose winners travel as tags, only float32 is common enough for kernels of its own.
// The pass that writes tags comes last, and so is seldom one along the rows.
template <class A, class T, class Tag = void>
using Unfused = Converted<A, T, Tag,
                          !std::is_same_v<T, float> ? Access::kCopy
                          : std::is_void_v<Tag>     ? Access::kAll
                                                    : Access::kRuns>;

template <class A, class T>
struct WithIndices : Unfused<A, T, int32_t> {
  template <int N>
  static JAXOPS_INLINE void store(const Port& port, int64_t i, const State<A, N>& state) {
    Converted<A, T, int32_t>::store(
        port, i, State<A, N>{state.value, max(state.tag, splat<Vec<TagOf<A>, N>>(-1))});
  }
};

template <class Op>
std::array<Op, 3> counting(const Plan& plan, bool flat, int64_t radix = 1) {
  std::array<Op, 3> ops;
  for (int i = 2; i >= 0; --i) {
    const Axis& a = ops[i].axis = plan.axes[i];
    ops[i].increment = a.taps == 1 ? 0 : flat ? radix * a.step : radix;
    ops[i].pitch = flat && a.n > 1 ? radix : 0;
    ops[i].positional = flat;
    radix *= flat ? a.n : a.taps;
  }
  return ops;
}

template <class A, class T>
void with_winners(Device device, const Plan& plan, Port in, Port out, bool indices) {
  if (indices) {
    return run_separable<Unfused<A, T>, WithIndices<A, T>>(
        device, plan, counting<Max<A, true>>(plan, true), Order::kLastAxisFirst, in, out);
  }
  // Before AVX-512, lanes of 16 bits are slow to permute.
  const Axis& last = plan.axes[2];
  const bool strided = plan.inner == 1 && last.period == 1 && last.step == 1 &&
                       is_strided(last.advance, last.taps) &&
                       (last.m > kLanes<int16_t> || last.n == int64_t{last.m} * last.advance);
  if constexpr (kSpecialised && sizeof(T) == 2 && !std::is_integral_v<T>) {
    if (plan.inner >= 4 || strided || kVectorBytes == 64)
      return run_separable<TaggedHalves, TaggedHalves>(device, plan,
                                                       counting<Max<int16_t, true>>(plan, false, 2),
                                                       Order::kLastAxisFirst, in, out);
  }
  run_separable<Unfused<A, T>, Unfused<A, T, uint8_t>>(
      device, plan, counting<Max<A, true>>(plan, false), Order::kLastAxisFirst, in, out);
}

// T is the element type, A and Format serve values alone, and B serves values with winners.
template <class T, class A, class B, class Format = Native<A, false>>
void maximum(Device device, const Maximum& call) {
  const Flattened<float> flat(call.plan, false);
  const Port in{call.x.data, nullptr, 0, kInfinityOf<T>};
  const Port out{call.y.data, call.winners.data, 0, kInfinityOf<T>};
  if (!call.winners.data) return values_only<A, Format>(device, flat.plan, in, out);
  with_winners<B, T>(device, flat.plan, in, out, call.winners.type == DType::kI32);
}

}  // namespace
}  // namespace cpu

void launch(Device device, const Maximum& call) {
  using namespace cpu;
  prepare_result(call.y);
  prepare_result(call.winners);
  switch (call.x.type) {
    case DType::kF64:
      return maximum<double, double, double>(device, call);
    case DType::kF32:
      return maximum<float, float, float>(device, call);
    case DType::kBF16:
      return maximum<BF16, int16_t, float, OrderedHalves>(device, call);
    case DType::kF16:
      return maximum<F16, int16_t, float, OrderedHalves>(device, call);
    case DType::kI32:
      return maximum<int32_t, int32_t, int32_t>(device, call);
    case DType::kI64:
      return maximum<int64_t, int64_t, int64_t>(device, call);
    case DType::kI16:
      return maximum<int16_t, int16_t, float>(device, call);
    case DType::kU16:
      return maximum<uint16_t, int16_t, float, OrderedShorts>(device, call);
    case DType::kI8:
      return maximum<int8_t, int8_t, float>(device, call);
    default:
      return maximum<uint8_t, uint8_t, float>(device, call);
  }
}

}  // namespace jaxops
