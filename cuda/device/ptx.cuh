// What standard CUDA C++ cannot say. Each function has a host twin, for compilers other than nvcc.
#pragma once

#include "cuda/device/launch.cuh"
#include "ffi/runtime/elements.h"

namespace jaxops::cuda {

// The block's dynamic shared memory, from a byte offset. It starts on 16 bytes.
template <class T = char>
JAXOPS_DEVICE T* shared_memory(int offset = 0) {
#ifdef __CUDACC__
  extern __shared__ __align__(16) char block_memory[];
  return reinterpret_cast<T*>(block_memory + offset);
#else
  return reinterpret_cast<T*>(emulator::shared_memory() + offset);
#endif
}

// Starts a copy of 4, 8 or 16 aligned bytes from global to shared memory. Unless `valid`, it reads
// nothing and writes zeros. The thread may use them after `wait_copies`, and other threads after a
// barrier that follows it. Before sm_80 the copy is synchronous.
template <int kBytes = 16>
JAXOPS_DEVICE void copy_async(void* to, const void* from, bool valid = true) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16);
#ifndef __CUDACC__
  emulator::copy_async(to, valid ? from : nullptr, kBytes);
#elif __CUDA_ARCH__ >= 800
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  const int size = valid ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(size)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from),
                 "n"(kBytes), "r"(size)
                 : "memory");
  }
#else
  using Word =
      std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 8, uint2, uint4> >;
  *static_cast<Word*>(to) = valid ? *static_cast<const Word*>(from) : Word{};
#endif
}

// Closes a group of the thread's copies.
JAXOPS_DEVICE void commit_copies() {
#ifndef __CUDACC__
  emulator::commit_copies();
#elif __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but the thread's `kPending` latest groups.
template <int kPending = 0>
JAXOPS_DEVICE void wait_copies() {
#ifndef __CUDACC__
  emulator::wait_copies(kPending);
#elif __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

JAXOPS_DEVICE float half_to_float(uint16_t bits) {
#ifdef __CUDACC__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  return __builtin_bit_cast(_Float16, bits);
#endif
}

// Rounds two floats to nearest even, as F16 or BF16 in the halves of a word. NaN becomes 0x7fff.
template <class T>
JAXOPS_DEVICE uint32_t round_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  if constexpr (std::is_same_v<T, F16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  auto one = [](float value) -> uint32_t {
    if (value != value) return 0x7fff;
    if constexpr (std::is_same_v<T, BF16>) {
      const uint32_t bits = __float_as_uint(value);
      return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    } else {
#ifdef __CUDACC__
      uint16_t bits;
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
      return bits;
#else
      return __builtin_bit_cast(uint16_t, static_cast<_Float16>(value));
#endif
    }
  };
  return one(low) | one(high) << 16;
#endif
}

// `sum + weight * value`, but a zero weight passes not even a NaN. In C++ this becomes a branch,
// and the load of `value` then waits for that of `weight`.
JAXOPS_DEVICE float add_unless_zero(float sum, float weight, float value) {
#ifdef __CUDACC__
  asm("{ .reg .pred p; setp.neu.f32 p, %1, 0f00000000; @p fma.rn.f32 %0, %1, %2, %0; }"
      : "+f"(sum)
      : "f"(weight), "f"(value));
  return sum;
#else
  return weight != 0 ? fmaf(weight, value, sum) : sum;
#endif
}

JAXOPS_DEVICE double add_unless_zero(double sum, double weight, double value) {
  return weight != 0 ? fma(weight, value, sum) : sum;
}

// The larger float, or NaN if either is one. Of the two zeros it may give either.
JAXOPS_DEVICE float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  float larger;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
  return larger;
#else
  return a >= b || a != a ? a : b;
#endif
}

// The same for the F16 or BF16 in each half of a word, or for one alone.
template <class T, class Word>
JAXOPS_DEVICE Word max_halves(Word a, Word b) {
  constexpr bool kPair = sizeof(Word) == 4, kF16 = std::is_same_v<T, F16>;
#if __CUDA_ARCH__ >= 800
  if constexpr (kPair && kF16) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  if constexpr (kPair && !kF16) asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  if constexpr (!kPair && kF16) asm("max.NaN.f16 %0, %0, %1;" : "+h"(a) : "h"(b));
  if constexpr (!kPair && !kF16) asm("max.NaN.bf16 %0, %0, %1;" : "+h"(a) : "h"(b));
  return a;
#else
  if constexpr (kPair) {
    return max_halves<T, uint16_t>(a, b) | Word{max_halves<T, uint16_t>(a >> 16, b >> 16)} << 16;
  } else {
    auto widen = [](uint32_t v) { return kF16 ? half_to_float(v) : __uint_as_float(v << 16); };
    return widen(a) >= widen(b) || widen(a) != widen(a) ? a : b;
  }
#endif
}

}  // namespace jaxops::cuda
