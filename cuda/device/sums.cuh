// What keeps a long float sum within 5e-6 of its terms.
#pragma once

#include "cuda/device/elements.cuh"

namespace jaxops::cuda {

// The most terms that may be added one after another.
constexpr int kLongestSum = 224;

// Moves `part` into `total`, and leaves in `part` what the addition lost.
template <class A>
JAXOPS_DEVICE void carry(A& total, A& part) {
  const A sum = total + part;
  part = fabs(sum) < A(INFINITY) ? part - (sum - total) : 0;
  total = sum;
}

}  // namespace jaxops::cuda
