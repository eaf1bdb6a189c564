// What the passes fold, and how it lies in memory.
//
// A pass folds the taps of each window with an operation. Each tap has a *payload*, a number that
// the plan fixes: its weight in a sum, or its place in a maximum. Each value may have a *tag*, an
// integer that depends on the data and goes with it from pass to pass, such as the winner so far.
//
// An operation is a class that provides:
//   Value, Payload       the types of a lane and of a payload
//   kTagged              whether values have tags
//   kAbsent              the payload of a tap that only pads a window to the longest of a vector
//   axis                 the windows
//   payload(window, t)   the payload of tap t
//   empty<N>()           the result of no taps
//   next<kPadded>(state, tap, payload)   where kPadded says that payloads may be kAbsent
// `Operation` has the defaults of what else the strategies ask for.
#pragma once

#include <array>

#include "cpu/simd/elements.h"
#include "cpu/simd/look_up.h"
#include "cpu/windows/separable/pass.h"

namespace jaxops::cpu {

// The signed integer as wide as A.
template <class A>
using TagOf = LaneOf<MaskOf<Vec<A>>>;

// N lanes. Where an operation has no tags, the compiler drops them.
template <class A, int N>
struct State {
  using Values = Vec<A, N>;
  using Tags = Vec<TagOf<A>, N>;

  State() = default;
  JAXOPS_INLINE State(Values value, Tags tag = Tags{}) : value(value), tag(tag) {}

  Values value;
  Tags tag;
};

template <int M, class A, int N, class F>
JAXOPS_INLINE State<A, M> shuffle_state(const State<A, N>& a, const State<A, N>& b, F index) {
  return {shuffle<M>(a.value, b.value, index), shuffle<M>(a.tag, b.tag, index)};
}

// Picks lanes from one or two states, by a table.
template <class A, int N, int kSources, class I>
JAXOPS_INLINE State<A, N> permute_state(const State<A, N> (&s)[kSources], I index) {
  if constexpr (kSources == 1) {
    return {permute(s[0].value, index), permute(s[0].tag, index)};
  } else {
    return {permute(s[0].value, s[1].value, index), permute(s[0].tag, s[1].tag, index)};
  }
}

template <class A, int N>
JAXOPS_INLINE State<A, 1> lane_of(const State<A, N>& state, int lane) {
  return {Vec<A, 1>{state.value[lane]}, Vec<TagOf<A>, 1>{state.tag[lane]}};
}

struct Operation {
  Axis axis;
  // Whether payloads depend on where a window is, so that no two windows share them.
  bool positional = false;

  // Folding a tap twice changes nothing, so a window is padded by repeating its last tap, and needs
  // no kAbsent. It starts from `first(tap, payload)`, and not from `empty`.
  static constexpr bool kIdempotent = false;
  // Is a weighted sum: taps for which `skips(window, t)` weigh 0, and long sums go in blocks.
  static constexpr bool kSum = false;
  // Has `merge(a, b)` for two partial results, and `spread<N>(window, t, repeated)`, the payloads
  // of N taps from t of which the first `repeated` have been folded before.
  static constexpr bool kReducible = false;
  // Has `next_two(state, tap, tap)`, which is cheaper than two steps.
  static constexpr bool kPairs = false;
  // Sums the taps that their tags choose, and has `add_chosen(sum, tap, payload)` for a tap of all
  // the axes at once, whose payload is the sum of theirs.
  static constexpr bool kChooses = false;
};

// Whether an operation repays the time that it takes to compile every strategy for it.
template <class Op>
constexpr bool kCommon =
    kSpecialised && sizeof(typename Op::Value) < 8 && !std::is_same_v<typename Op::Value, int32_t>;

// Folds the first tap of a window.
template <bool kPadded, class Op, class S, class P>
JAXOPS_INLINE S start(const Op& op, S tap, P payload) {
  if constexpr (Op::kIdempotent) {
    return op.first(tap, payload);
  } else {
    return op.template next<kPadded>(Op::template empty<kLanesOf<P>>(), tap, payload);
  }
}

// The payload of tap t, of a window that is padded to more taps than it has.
template <class Op>
auto padded_payload(const Op& op, const Window& w, int32_t t) {
  if constexpr (Op::kIdempotent) {
    return op.payload(w, std::min(t, w.count - 1));
  } else {
    return t < w.count ? op.payload(w, t) : Op::kAbsent;
  }
}

// The payloads of a few taps, in every lane.
template <class Op, int kTaps>
struct Payloads {
  using Vector = Vec<typename Op::Payload, kLanes<typename Op::Value>>;

  JAXOPS_INLINE explicit Payloads(const typename Op::Payload* scalars) {
    JAXOPS_UNROLL for (int t = 0; t < kTaps; ++t) of[t] = splat<Vector>(scalars[t]);
  }

  Vector of[kTaps];
};

// Folds tap(t) for each of a few taps, none of which is to be skipped.
template <class Op, int kTaps, class F>
JAXOPS_INLINE auto fold_taps(const Op& op, const Payloads<Op, kTaps>& payloads, F tap) {
  State<typename Op::Value, kLanes<typename Op::Value>> taps[kTaps];
  JAXOPS_UNROLL for (int t = 0; t < kTaps; ++t) {
    taps[t] = tap(t);
    if constexpr (Op::kIdempotent)
      taps[t].value = in_register(taps[t].value);  // it has several uses
  }
  auto state = start<false>(op, taps[0], payloads.of[0]);
  constexpr int kPaired = Op::kPairs && kTaps >= 3 ? 2 : 0;
  if constexpr (kPaired) state = op.next_two(state, taps[1], taps[2]);
  JAXOPS_UNROLL for (int t = 1 + kPaired; t < kTaps; ++t) {
    state = op.template next<false>(state, taps[t], payloads.of[t]);
  }
  return state;
}

// The elements that `write_run` writes at a time. bfloat16 is cheaper to round in two vectors.
template <class A, class To>
constexpr int kStep = requires { requires To::kTwoAtOnce; } ? 2 * kLanes<A> : kLanes<A>;

// Stores fold(i) for vectors that cover [0, length), which is at least kStep. All but the first
// and the last are aligned, if `align` says so.
template <class A, class To, class F>
JAXOPS_INLINE void write_run(const Port& to, int64_t length, bool align, F fold) {
  constexpr int N = kStep<A, To>;
  auto step = [&](int64_t i) JAXOPS_LAMBDA {
    if constexpr (N == kLanes<A>) {
      To::store(to, i, fold(i));
    } else {
      store(to.values<uint16_t>() + i, round_two(fold(i).value, fold(i + N / 2).value));
    }
  };
  const int64_t first = align ? -to.offset & (N - 1) : 0, last = length - N;
  for (int64_t i = first; i < last; i += N) step(i);
  for (int64_t i = first ? 0 : last;; i = last) {
    step(i);
    if (i == last) break;
  }
}

// Whether `other` is `w`, with the same payloads, moved by `distance` inputs.
template <class Op>
bool is_shifted(const Op& op, const Window& w, const Window& other, int32_t distance) {
  if (other.count != w.count || (w.count && other.first - w.first != distance)) return false;
  for (int32_t t = 0; t < w.count; ++t) {
    if (op.payload(w, t) != op.payload(other, t)) return false;
  }
  return true;
}

template <class Op>
bool skips_nothing(const Op& op, const Window& w) {
  for (int32_t t = 0; Op::kSum && t < w.count; ++t) {
    if (op.payload(w, t) == 0) return false;
  }
  return true;
}

// The offsets of U lines, of which `count` exist and the others repeat the last.
template <int U>
JAXOPS_INLINE std::array<int64_t, U> offsets(int64_t count, int64_t stride) {
  std::array<int64_t, U> all;
  JAXOPS_UNROLL for (int u = 0; u < U; ++u) all[u] = min<int64_t>(u, count - 1) * stride;
  return all;
}

// How many vectors a pass keeps in flight.
template <class Op>
constexpr int kInFlight = Op::kTagged && kVectorRegisters < 32 ? 2 : 4;

// A format has kAccess, kItemSize, and load<N>(port, i) or store(port, i, state) or both.

// Asks for the values that lie `bytes` after the vector at i, in the format From.
template <class From>
JAXOPS_INLINE void prefetch_after(const Port& port, int64_t i, int64_t bytes) {
  prefetch(port.value_array, (port.offset + i) * From::kItemSize + bytes);
}

// The format of the intermediates.
template <class A, bool kTagged>
struct Native {
  static constexpr Access kAccess = Access::kNative;
  static constexpr int kItemSize = sizeof(A);

  template <int N>
  static JAXOPS_INLINE State<A, N> load(const Port& port, int64_t i) {
    State<A, N> state{cpu::load<N>(port.values<A>() + i)};
    if constexpr (kTagged) state.tag = cpu::load<N>(port.tags<TagOf<A>>() + i);
    return state;
  }

  template <int N>
  static JAXOPS_INLINE void store(const Port& port, int64_t i, const State<A, N>& state) {
    cpu::store(port.values<A>() + i, state.value);
    if constexpr (kTagged) cpu::store(port.tags<TagOf<A>>() + i, state.tag);
  }
};

// The element types that are common enough to repay kernels of their own.
template <class A, class T>
constexpr Access kAccessOf = std::is_same_v<A, float> && std::is_same_v<T, float> ? Access::kAll
                             : kSpecialised && sizeof(T) <= 2                     ? Access::kRuns
                                                                                  : Access::kCopy;

// Elements of T, with tags of type Tag, if any, in a second array.
template <class A, class T, class Tag = void, Access kMost = Access::kAll>
struct Converted {
  static constexpr Access kAccess = std::min(kAccessOf<A, T>, kMost);
  static constexpr int kItemSize = sizeof(T);
  // Its NaNs come from elements of T or from the processor, as `round_two` needs.
  static constexpr bool kTwoAtOnce = std::is_same_v<T, BF16> && std::is_void_v<Tag>;

  template <int N>
  static JAXOPS_INLINE State<A, N> load(const Port& port, int64_t i) {
    State<A, N> state{load_as<A, N>(port.values<T>() + i)};
    if constexpr (!std::is_void_v<Tag>) state.tag = load_as<TagOf<A>, N>(port.tags<Tag>() + i);
    return state;
  }

  template <int N>
  static JAXOPS_INLINE void store(const Port& port, int64_t i, const State<A, N>& state) {
    store_as(port.values<T>() + i, state.value);
    if constexpr (!std::is_void_v<Tag>) store_as(port.tags<Tag>() + i, state.tag);
  }
};

// Elements of T, under an operation with no tags.
template <class A, class T>
using Plain = std::conditional_t<std::is_same_v<A, T>, Native<A, false>, Converted<A, T>>;

template <class A, class From, class To>
void copy_lines(Port from, Port to, int64_t length, const Lines& lines) {
  for (int64_t line = 0; line < lines.count; ++line) {
    for_vectors<kLanes<A>>(length, [&](int64_t i, auto lanes) JAXOPS_LAMBDA {
      To::store(to, line * lines.to + i, From::template load<lanes>(from, line * lines.from + i));
    });
  }
}

}  // namespace jaxops::cpu
