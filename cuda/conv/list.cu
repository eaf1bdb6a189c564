// Compacts the mask on the device, and the other small steps around a masked convolution.
//
// A block owns a run of the mask. One launch counts each run, and the next lists its pixels after
// those of the runs before it.
#include <algorithm>

#include "cuda/conv/operands.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kWarps = kConvThreads / kWarp;
constexpr int kCellsPerThread = 16, kCellsPerRound = kConvThreads * kCellsPerThread;
constexpr int kMostRuns = 1024;
constexpr int kVectorsPerFillingThread = 4;

struct Runs {
  const uint8_t* mask;  // null if every cell is active
  int cells, rounds;
  int* counts;

  // The first cell of this thread in a round. Its others follow a warp apart.
  JAXOPS_DEVICE int64_t first(int round) const {
    const int in_round = threadIdx.x / kWarp * kWarp * kCellsPerThread + threadIdx.x % kWarp;
    return (int64_t{blockIdx.x} * rounds + round) * kCellsPerRound + in_round;
  }

  JAXOPS_DEVICE unsigned active_bits(int round) const {
    const int64_t start = first(round);
    unsigned bits = 0;
#pragma unroll
    for (int i = 0; i < kCellsPerThread; ++i) {
      const int64_t cell = start + i * kWarp;
      bits |= unsigned{cell < cells && (!mask || mask[cell])} << i;
    }
    return bits;
  }
};

// Returns the sum of `value` over the warps before this one, and over the block.
JAXOPS_DEVICE int2 scan_warps(int value) {
  for (int step = 1; step < kWarp; step *= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  int* totals = shared_memory<int>();
  const int warp = threadIdx.x / kWarp;
  if (threadIdx.x % kWarp == 0) totals[warp] = value;
  __syncthreads();
  int2 sums = {0, 0};
  for (int i = 0; i < kWarps; ++i) sums.x += i < warp ? totals[i] : 0, sums.y += totals[i];
  __syncthreads();
  return sums;
}

__global__ void conv_count_active(Runs runs) {
  int count = 0;
  for (int round = 0; round < runs.rounds; ++round) count += __popc(runs.active_bits(round));
  count = scan_warps(count).y;
  if (threadIdx.x == 0) runs.counts[blockIdx.x] = count;
}

__global__ void conv_list_active(Runs runs, ActiveList list) {
  int before = 0;
  for (unsigned i = threadIdx.x; i < blockIdx.x; i += kConvThreads) before += runs.counts[i];
  before = scan_warps(before).y;
  const unsigned lower_lanes = (1u << threadIdx.x % kWarp) - 1;
  for (int round = 0; round < runs.rounds; ++round) {
    const unsigned bits = runs.active_bits(round);
    const int2 sums = scan_warps(__popc(bits));
    int next = before + sums.x;
#pragma unroll
    for (int i = 0; i < kCellsPerThread; ++i) {
      const unsigned votes = __ballot_sync(kAllLanes, bits >> i & 1);
      if (bits >> i & 1) {
        list.pixels[next + __popc(votes & lower_lanes)] =
            static_cast<int>(runs.first(round) + i * kWarp);
      }
      next += __popc(votes);
    }
    before += sums.y;
  }
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) *list.length = before;
}

__global__ void conv_fill(char* to, const char* from, int64_t bytes) {
#pragma unroll
  for (int i = 0; i < kVectorsPerFillingThread; ++i) {
    const int64_t at =
        ((int64_t{blockIdx.x} * kVectorsPerFillingThread + i) * kConvThreads + threadIdx.x) * 16;
    if (at + 16 <= bytes) store(to + at, from ? load<16>(from + at) : Vec<char, 16>{});
  }
  const int64_t rest = bytes / 16 * 16 + threadIdx.x;
  if (blockIdx.x == 0 && rest < bytes) to[rest] = from ? from[rest] : 0;
}

// A block owns a warp's worth of weights. Its warps share out the partial sums.
template <class A>
__global__ void conv_add_partial_sums(const A* partial, int count, int64_t size, A* result) {
  const int64_t weight = int64_t{blockIdx.x} * kWarp + threadIdx.x;
  A sum = 0;
  if (weight < size) {
#pragma unroll 4
    for (int i = threadIdx.y; i < count; i += blockDim.y) sum += partial[i * size + weight];
  }
  A* sums = shared_memory<A>();
  sums[threadIdx.y * kWarp + threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || weight >= size) return;
  for (unsigned i = 1; i < blockDim.y; ++i) sum += sums[i * kWarp + threadIdx.x];
  result[weight] = sum;
}

// The list is its length, a count for each run, and the pixels.
int64_t list_bytes(const Conv& c) {
  const int64_t cells = c.shape.images * c.shape.out_plane();
  return round_up<int64_t>(sizeof(int) * (1 + ceil_div<int64_t>(cells, kCellsPerRound) + cells),
                           16);
}

}  // namespace

ActiveList list_active(Device device, const Conv& c) {
  require(c.scratch.data && c.scratch.bytes() >= list_bytes(c), "the scratch must hold the list");
  const int cells = static_cast<int>(c.shape.images * c.shape.out_plane());
  const int rounds = ceil_div(cells, kCellsPerRound * kMostRuns);
  const int blocks = cells ? ceil_div(cells, kCellsPerRound * rounds) : 1;
  int* scratch = c.scratch.as<int>();
  const Runs runs{c.mask.as<uint8_t>(), cells, rounds, scratch + 1};
  const ActiveList list{scratch, runs.counts + blocks};
  const Grid grid{blocks, kConvThreads, kWarps * sizeof(int)};
  if (blocks > 1) launch_kernel(device, conv_count_active, grid, runs);
  launch_kernel(device, conv_list_active, grid, runs, list);
  return list;
}

void fill_result(Device device, const Conv& c) {
  if (c.base.data == c.y.data) return;
  const int64_t per_block = kConvThreads * kVectorsPerFillingThread * 16;
  launch_kernel(device, conv_fill, {ceil_div(c.y.bytes(), per_block), kConvThreads}, c.y.as<char>(),
                c.base.as<char>(), c.y.bytes());
}

PartialSums::PartialSums(const Conv& c, int64_t wanted) {
  const int64_t fitting = (c.scratch.bytes() - list_bytes(c)) / c.kernel.bytes();
  count = static_cast<int>(std::max<int64_t>(std::min(wanted, fitting), 1));
  data = count == 1 ? c.kernel.data : c.scratch.as<char>() + list_bytes(c);
}

void PartialSums::finish(Device device, const Conv& c) const {
  if (count == 1) return;
  const int64_t size = c.kernel.size();
  const int warps = std::min(ceil_div(count, 8), kWarps);
  const auto add = [&](auto* result) {
    using A = std::remove_pointer_t<decltype(result)>;
    const Grid grid{
        ceil_div<int64_t>(size, kWarp), {kWarp, warps}, warps * kWarp * c.kernel.item_size};
    launch_kernel(device, conv_add_partial_sums<A>, grid, static_cast<A*>(data), count, size,
                  result);
  };
  c.kernel.type == DType::kF64 ? add(c.kernel.as<double>()) : add(c.kernel.as<float>());
}

}  // namespace jaxops::cuda
