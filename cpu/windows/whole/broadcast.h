// The backward pass of a global average: every cell of a plane gets the same share of one pixel.
#pragma once

#include <span>

#include "cpu/runtime.h"
#include "cpu/windows/separable/strategy.h"
#include "ffi/weighted.h"

namespace jaxops::cpu {

template <class A, class T>
void fill_planes(const T* from, T* to, int64_t planes, int64_t, int64_t length, A share) {
  using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, T>;
  for (int64_t plane = 0; plane < planes; ++plane, to += length) {
    T value;
    write(&value, read<A>(from + plane) * share);
    for_vectors<kLanes<Bits>>(length, [&](int64_t i, auto lanes) JAXOPS_LAMBDA {
      store(reinterpret_cast<Bits*>(to) + i, splat<Vec<Bits, lanes>>(std::bit_cast<Bits>(value)));
    });
  }
}

template <class A, class T>
void repeat_pixels(const T* from, T* to, int64_t planes, int64_t inner, int64_t length, A share) {
  constexpr int64_t kLongestSource = (4 << 10) / sizeof(T);  // so that it stays in L1
  for (int64_t plane = 0; plane < planes; ++plane, from += inner, to += length) {
    for_vectors<kLanes<A>>(inner, [&](int64_t i, auto lanes) JAXOPS_LAMBDA {
      store_as(to + i, load_as<A, lanes>(from + i) * share);
    });
    for (int64_t done = inner, source = inner; done < length; done += source) {
      if (source < kLongestSource) source = done;
      std::copy_n(to, min(source, length - done), to + done);
    }
  }
}

// Runs the call and returns true if its plan is of that kind.
template <class A, class T>
bool broadcast(Device device, const Weighted& call) {
  const Plan& plan = call.plan;
  // A task is a plane, and threads should have several each.
  if (plan.in_plane() != 1 ||
      call.y.bytes() / plan.outer > std::max<int64_t>(1 << 20, call.y.bytes() / 8))
    return false;
  A share = 1;
  for (const Axis& a : plan.axes) {
    const A weight = a.weight<A>(a.windows[0], 0);
    for (const Window& w : std::span(a.windows, a.entries())) {
      if (w.count != 1 || a.weight<A>(w, 0) != weight) return false;
    }
    share *= weight;
  }
  if (share == 0) return false;

  parallel(device, plan.outer, call.y.bytes(), [&](Tasks& tasks) {
    const int64_t inner = plan.inner, length = plan.out_plane() * inner;
    for (int64_t begin, end; tasks.claim(begin, end);) {
      const T* from = call.x.as<T>() + begin * inner;
      T* to = call.y.as<T>() + begin * length;
      (inner == 1 ? fill_planes<A, T> : repeat_pixels<A, T>)(from, to, end - begin, inner, length,
                                                             share);
    }
  });
  return true;
}

inline bool try_broadcast(Device device, const Weighted& call) {
  const auto of = [&]<class T>(T) { return broadcast<SumOf<T>, T>(device, call); };
  return is_float(call.x.type) && with_float(call.x.type, of);
}

inline constexpr Strategy kBroadcast{.name = "broadcast"};

}  // namespace jaxops::cpu
