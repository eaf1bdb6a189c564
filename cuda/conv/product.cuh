// A block's matrix product, whose factors stream through shared memory. The sums are laid out as
// the tensor cores want them, and the plain multiply-add keeps them the same way.
#pragma once

#include "cuda/conv/tiles.cuh"
#include "cuda/device/sums.cuh"

namespace jaxops::cuda {

// Three stages fit the 64 KB of sm_75, and two blocks of them a multiprocessor of an A100 or an
// H100.
constexpr int kStages = 3;

// A warp owns 32 columns, and blocks of 16 rows that alternate with those of other warps.
template <class T, bool kTensor, int kRows, int kColumns, bool kLeftAlongDepth,
          bool kRightAlongDepth>
class Product {
 public:
  using A = SumOf<T>;
  struct Stage {
    Factor<T, kRows, kLeftAlongDepth> left;
    Factor<T, kColumns, kRightAlongDepth> right;
  };
  static constexpr int kSharedBytes = kStages * sizeof(Stage);

  JAXOPS_DEVICE Product() { clear(); }

  JAXOPS_DEVICE void clear() {
    for_pairs([](int, int, A* pair) { pair[0] = pair[1] = 0; });
  }

  // Calls fetch(stage, step) ahead of use(stage, step) for each step, and ends in a barrier. There
  // is one between any two uses too.
  template <class Fetch, class Use>
  static JAXOPS_DEVICE void stream(int steps, Fetch&& fetch, Use&& use) {
    Stage* stages = shared_memory<Stage>();
    int filling = 0;
#pragma unroll 1
    for (int step = 1 - kStages; step < steps; ++step) {
      if (step >= 0) {
        wait_copies<kStages - 2>();
        __syncthreads();
      }
      if (step + kStages - 1 < steps) fetch(stages[filling], step + kStages - 1);
      commit_copies();
      filling = filling == kStages - 1 ? 0 : filling + 1;
      if (step >= 0) use(stages[filling], step);
    }
    __syncthreads();
  }

  // Adds a stage's product. Only the first `rows` and `columns` of the sums matter.
  JAXOPS_DEVICE void add(const Stage& stage, int rows, int columns) {
    if (first_row() >= rows || first_column() >= columns) return;
    if constexpr (kTensor && kHasTensorCores<T>) {
      add_on_tensor_cores(stage);
    } else {
      add_plainly(stage);
    }
  }

  JAXOPS_DEVICE void carry_into(Product& total) {
#pragma unroll
    for (int i = 0; i < kBlocks * 16; ++i) {
      carry(total.sums_[i / 16][i / 4 % 4][i % 4], sums_[i / 16][i / 4 % 4][i % 4]);
    }
  }

  // Calls f(row, column, pair) for this thread's sums, which come as pairs in a row.
  template <class F>
  JAXOPS_DEVICE void for_pairs(F&& f) {
#pragma unroll
    for (int m = 0; m < kBlocks; ++m) for_pairs_of(m, f);
  }

  // Rounds the sums, plus offset(column), to Out. Stores them at address(row, column), unless that
  // is null. They pass through the stages' memory, so that rows are written as whole vectors.
  template <class Out, class Offset, class Address>
  JAXOPS_DEVICE void write(int rows, Access access, Offset&& offset, Address&& address) {
    constexpr int kStep = kColumns + 8;
    static_assert(kBlockStep * kStep * sizeof(A) <= kSharedBytes);
    A* cells = shared_memory<A>();
#pragma unroll
    for (int m = 0; m < kBlocks; ++m) {
      const int first = m * kBlockStep;
      if (first >= rows) break;
      for_pairs_of(m, [&](int row, int column, A* pair) {
        store(cells + (row - first) * kStep + column,
              Vec<A, 2>{pair[0] + offset(column), pair[1] + offset(column + 1)});
      });
      __syncthreads();
      write_cells<Out, kBlockStep, kColumns>(
          cells, kStep, access, [&](int row, int column) { return address(first + row, column); });
      __syncthreads();
    }
  }

 private:
  static constexpr int kWarpColumns = kColumns / 32,
                       kWarpRows = kConvThreads / kWarp / kWarpColumns;
  static constexpr int kBlockStep = 16 * kWarpRows, kBlocks = kRows / kBlockStep;

  // The warps that a narrow or a short product keeps are the first, and so on different schedulers.
  static JAXOPS_DEVICE int first_row() {
    const int warp = threadIdx.x / kWarp;
    return 16 * (kWarpRows < kWarpColumns ? warp % kWarpRows : warp / kWarpColumns);
  }
  static JAXOPS_DEVICE int first_column() {
    const int warp = threadIdx.x / kWarp;
    return 32 * (kWarpRows < kWarpColumns ? warp / kWarpRows : warp % kWarpColumns);
  }

  template <class F>
  JAXOPS_DEVICE void for_pairs_of(int m, F&& f) {
    const int row = first_row() + m * kBlockStep + threadIdx.x % kWarp / 4;
    const int column = first_column() + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < 8; ++i) f(row + i / 4 * 8, column + i % 4 * 8, &sums_[m][i % 4][i / 4 * 2]);
  }

  JAXOPS_DEVICE void add_on_tensor_cores(const Stage& stage) {
#pragma unroll
    for (int k = 0; k < kStageDepth<T>; k += 2 * kLanes<T>) {
      const Vec<uint32_t, 4> right[2] = {
          stage.right.template operands<true>(first_column(), k),
          stage.right.template operands<true>(first_column() + 16, k)};
#pragma unroll
      for (int m = 0; m < kBlocks; ++m) {
        const Vec<uint32_t, 4> left =
            stage.left.template operands<false>(first_row() + m * kBlockStep, k);
#pragma unroll
        for (int n = 0; n < 4; ++n) {
          multiply_add<T>(sums_[m][n], left, right[n / 2][n % 2 * 2], right[n / 2][n % 2 * 2 + 1]);
        }
      }
    }
  }

  JAXOPS_DEVICE void add_plainly(const Stage& stage) {
#pragma unroll 2
    for (int k = 0; k < kStageDepth<T>; ++k) {
      for_pairs([&](int row, int column, A* pair) {
        const A left = convert<A>(stage.left.at(row, k));
        pair[0] += left * convert<A>(stage.right.at(column, k));
        pair[1] += left * convert<A>(stage.right.at(column + 1, k));
      });
    }
  }

  A sums_[kBlocks][4][4];
};

// Calls f(T{}, tensor), where `tensor` is a constant that says whether to use tensor cores.
template <class F>
void with_arithmetic(const Conv& call, F&& f) {
  with_float(call.x.type, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (std::is_same_v<T, float>) {
      if (call.allow_tf32 && limits().capability >= 80) return f(zero, std::true_type{});
    }
    f(zero, std::bool_constant<kIsHalf<T>>{});
  });
}

// Double sums take twice the registers, and sm_75 has the shared memory for only one block.
template <class T>
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr int kBlocksPerMultiprocessor = 1;
#else
constexpr int kBlocksPerMultiprocessor = std::is_same_v<T, double> ? 1 : 2;
#endif

}  // namespace jaxops::cuda
