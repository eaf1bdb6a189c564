// Static selection: each output is a copy of the one input that its plan names.
#pragma once

#include "ffi/runtime/plan.h"

namespace jaxops {

// Only `first` of each window matters. Elements are opaque, of 1, 2, 4 or 8 bytes, and no array is
// empty.
struct Select {
  Plan plan;
  Buffer x, y;
};

void launch(Device device, const Select& call);

// Checks the elements of any kernel that only copies bits.
inline void check_copyable(const Buffer& in, const Buffer& out) {
  require(in.type == out.type && in.item_size == out.item_size && in.item_size <= 8,
          "the input and the result must be one type of at most 8 bytes");
}

// Calls f(U{}) for the unsigned integer U of `bytes` bytes.
template <class F>
void with_bits(int bytes, F&& f) {
  if (bytes == 1) return f(uint8_t{});
  if (bytes == 2) return f(uint16_t{});
  if (bytes == 4) return f(uint32_t{});
  require(bytes == 8, "elements must have 1, 2, 4 or 8 bytes");
  return f(uint64_t{});
}

}  // namespace jaxops
