// Division of 64-bit indices by a number that is fixed for a launch.
#pragma once

#include <bit>

#include "cuda/device/launch.cuh"

namespace jaxops::cuda {

// `Divider` in 64 bits. The divisor is positive, and dividends are not negative.
class WideDivider {
 public:
  explicit WideDivider(int64_t divisor = 1)
      : divisor_(divisor), shift_(std::bit_width(uint64_t(divisor - 1))) {
    multiplier_ = (((Wide{1} << shift_) - divisor) << 64) / divisor + 1;
  }

  JAXOPS_HOST_DEVICE int64_t divisor() const { return divisor_; }

  // Divides `n` in place and returns the remainder.
  JAXOPS_DEVICE int64_t peel(int64_t& n) const {
    const uint64_t whole = n;
    n = (uint64_t(Wide{whole} * multiplier_ >> 64) + whole) >> shift_;
    return whole - n * divisor_;
  }

 private:
  using Wide = unsigned __int128;
  int64_t divisor_;
  uint64_t multiplier_;
  int shift_;
};

}  // namespace jaxops::cuda
