// Tensor-core instructions, each with a host twin. The whole warp runs them together, so they are
// volatile: the compiler must not move one into a branch that only some lanes take.
//
// Their operands are made of 8x8 matrices of 16-bit values, or 8x4 of 32-bit values. Lane
// 4 * g + t holds word t of row g of each.
#pragma once

#include "cuda/device/elements.cuh"

namespace jaxops::cuda {

// Whether the device multiplies T on tensor cores. For float that means TF32.
template <class T>
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kHasTensorCores = std::is_same_v<T, F16>;
#else
constexpr bool kHasTensorCores = !std::is_same_v<T, double>;
#endif

// Reads four matrices from shared memory. Lane 8 * i + r names row r of matrix i, which is 16
// aligned bytes. Only 16-bit values can be transposed.
template <bool kTransposed>
JAXOPS_DEVICE Vec<uint32_t, 4> load_matrices(const void* row) {
  Vec<uint32_t, 4> words;
#ifdef __CUDACC__
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
#define JAXOPS_LDMATRIX(form)                                                             \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])           \
               : "r"(address)                                                             \
               : "memory")
  if constexpr (kTransposed) {
    JAXOPS_LDMATRIX(".trans");
  } else {
    JAXOPS_LDMATRIX("");
  }
#undef JAXOPS_LDMATRIX
#else
  if (reinterpret_cast<uintptr_t>(row) % 16) emulator::fail("ldmatrix needs aligned rows");
  const auto rows = emulator::exchange(load<8>(static_cast<const uint16_t*>(row)));
  const int g = emulator::lane() / 4, t = emulator::lane() % 4;
  for (int i = 0; i < 4; ++i) {
    auto value = [&](int column) -> uint32_t {
      return kTransposed ? rows[8 * i + column][g] : rows[8 * i + g][column];
    };
    words[i] = value(2 * t) | value(2 * t + 1) << 16;
  }
#endif
  return words;
}

// Rounds to 10 bits of mantissa, with ties away from zero. The tensor cores would truncate.
JAXOPS_DEVICE uint32_t round_to_tf32(uint32_t bits) {
#if __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
#else
  const float value = __uint_as_float(bits);
  return value != value ? 0x7fffffff : (bits + 0x1000) & 0xffffe000;
#endif
}

// Adds a x b to a 16x8 block of sums, over a depth of 32 bytes of T.
//
// `a` is four matrices: rows 0-7 and 8-15 of the first half of the depth, then of the second. `b0`
// and `b1` are the two halves of the transpose of b. Lane 4 * g + t has columns 2t and 2t + 1 of
// row g of the sums, then of row g + 8.
template <class T>
JAXOPS_DEVICE void multiply_add(float (&sums)[4], const Vec<uint32_t, 4>& a, uint32_t b0,
                                uint32_t b1) {
#define JAXOPS_SUMS "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
#define JAXOPS_MMA(shape, type)                                                       \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type                \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : JAXOPS_SUMS                                                          \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, F16>) JAXOPS_MMA("m16n8k16", "f16");
  if constexpr (std::is_same_v<T, BF16>) JAXOPS_MMA("m16n8k16", "bf16");
  if constexpr (std::is_same_v<T, float>) JAXOPS_MMA("m16n8k8", "tf32");
#elif defined(__CUDACC__)
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : JAXOPS_SUMS
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
  }
#else
  constexpr int kPerWord = 4 / sizeof(T);
  auto values = [](uint32_t word) {
    return convert<float>(bit_cast<Vec<T, kPerWord> >(kPerWord == 1 ? word & 0xffffe000 : word));
  };
  struct Held {
    Vec<float, kPerWord> a[4], b[2];
  };
  const auto lanes = emulator::exchange(
      Held{{values(a[0]), values(a[1]), values(a[2]), values(a[3])}, {values(b0), values(b1)}});
  const int g = emulator::lane() / 4, t = emulator::lane() % 4;
  for (int word = 0; word < 4; ++word) {
    const Held row = lanes[4 * g + word];
    for (int column = 0; column < 2; ++column) {
      const Held other = lanes[4 * (2 * t + column) + word];
      for (int i = 0; i < 4; ++i) {
        for (int j = 0; j < kPerWord; ++j)
          sums[i % 2 * 2 + column] += row.a[i][j] * other.b[i / 2][j];
      }
    }
  }
#endif
#undef JAXOPS_MMA
#undef JAXOPS_SUMS
}

}  // namespace jaxops::cuda
