// What handlers and kernels share: element types, buffers, the device and errors.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef __CUDACC__
#define JAXOPS_HOST_DEVICE __host__ __device__
#else
#define JAXOPS_HOST_DEVICE
#endif

struct XLA_FFI_Api;
struct XLA_FFI_InvokeContext;

namespace jaxops {

// A back end gets its thread pool or its stream from here.
struct Device {
  const XLA_FFI_Api* api;
  XLA_FFI_InvokeContext* context;
};

enum class DType { kOther, kBool, kI8, kU8, kI16, kU16, kI32, kI64, kF16, kBF16, kF32, kF64 };

constexpr bool is_float(DType type) { return type >= DType::kF16; }

// A dense row-major array in the device's memory.
struct Buffer {
  void* data = nullptr;
  DType type = DType::kOther;
  int item_size = 0;
  std::vector<int64_t> dims;

  int rank() const { return static_cast<int>(dims.size()); }
  // The product of dims[begin, end).
  int64_t extent(int begin, int end) const {
    int64_t product = 1;
    for (int i = begin; i < end; ++i) product *= dims[i];
    return product;
  }
  int64_t size() const { return extent(0, rank()); }
  int64_t bytes() const { return size() * item_size; }
  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

// Ends the call with an error. `invoke` turns the exception into a status for XLA.
inline void require(bool condition, const char* expectation) {
  if (!condition) throw std::invalid_argument(expectation);
}

template <class T>
JAXOPS_HOST_DEVICE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
JAXOPS_HOST_DEVICE constexpr T round_up(T a, T b) {
  return ceil_div(a, b) * b;
}

}  // namespace jaxops
