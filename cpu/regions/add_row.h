// What the transposes of crops share.
#pragma once

#include "cpu/simd/elements.h"

namespace jaxops::cpu {

// Adds a row to another that it does not overlap, through A.
template <class A, int N = kLanes<A>, class T>
JAXOPS_INLINE void add_row(const T* from, T* to, int64_t length) {
  int64_t i = 0;
  for (; i + N <= length; i += N) store_as(to + i, load_as<A, N>(to + i) + load_as<A, N>(from + i));
  if constexpr (N > 1) add_row<A, (N > 4 ? 4 : 1)>(from + i, to + i, length - i);
}

}  // namespace jaxops::cpu
