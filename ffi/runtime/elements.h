// The C++ type of each element type.
#pragma once

#include <type_traits>

#include "ffi/runtime/types.h"

namespace jaxops {

enum class F16 : uint16_t {};
enum class BF16 : uint16_t {};

// The type in which values of T are summed.
template <class T>
using SumOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls f(T{}) for the C++ type T of a float `type`.
template <class F>
decltype(auto) with_float(DType type, F&& f) {
  if (type == DType::kF16) return f(F16{});
  if (type == DType::kBF16) return f(BF16{});
  if (type == DType::kF32) return f(float{});
  require(type == DType::kF64, "the element type must be a float");
  return f(double{});
}

// The same for floats, and for integers of 8 or 16 bits.
template <class F>
decltype(auto) with_number(DType type, F&& f) {
  if (type == DType::kI8) return f(int8_t{});
  if (type == DType::kU8) return f(uint8_t{});
  if (type == DType::kI16) return f(int16_t{});
  if (type == DType::kU16) return f(uint16_t{});
  return with_float(type, f);
}

}  // namespace jaxops
