// Division by a number that is fixed for a launch, as a multiplication and a shift.
#pragma once

#include <bit>

#include "cuda/device/launch.cuh"

namespace jaxops::cuda {

// Made on the host. The divisor is in [1, 2^31), and dividends are in [0, 2^31).
class Divider {
 public:
  Divider() = default;
  explicit Divider(int64_t divisor) : negated_(static_cast<int32_t>(-divisor)) {
    require(divisor >= 1 && divisor <= INT32_MAX, "a kernel's extents must fit in 32 bits");
    shift_ += std::bit_width<uint64_t>(divisor - 1);
    multiplier_ = static_cast<uint32_t>(ceil_div<uint64_t>(uint64_t{1} << shift_, divisor));
  }

  JAXOPS_HOST_DEVICE int32_t divisor() const { return -negated_; }

  JAXOPS_DEVICE int32_t quotient(int32_t n) const {
    return static_cast<int32_t>(uint64_t{multiplier_} * static_cast<uint32_t>(n) >> shift_);
  }

  // Divides `n` in place and returns the remainder: the lowest digit of a mixed-radix index.
  JAXOPS_DEVICE int32_t peel(int32_t& n) const {
    const int32_t whole = n;
    n = quotient(whole);
    return whole + n * negated_;
  }

 private:
  int32_t negated_ = -1;  // which saves the remainder an instruction
  uint32_t multiplier_ = 1u << 31, shift_ = 31;
};

}  // namespace jaxops::cuda
