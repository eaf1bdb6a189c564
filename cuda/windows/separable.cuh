// A block stages a tile and reduces it one axis at a time, in shared memory. Each byte crosses
// global memory once, but for the tile's halo. It takes a reduction `Op`:
//   In, Mid                the types of the input and between passes
//   kWeighted, kWinners
//   x, y, winners          the arrays
//   identity()             the result for no taps
//   combine(total, value, weight), or with winners beats(value, best). Halves come as bits, in
//                          pairs where a pass has vectors.
//   is_mean()              if it is weighted: whether the table holds a divisor for each window
//   with_output(f)         calls f with the result's type
//   result<To>(totals)     converts a vector
#pragma once

#include "cuda/windows/schedule.cuh"

namespace jaxops::cuda {

// Where a thread's lines start, in the arrays that a pass reads and writes.
template <class From, int N>
struct Lines {
  static constexpr int kCount = lines_per_thread(N);

  const From* from[kCount];
  const uint8_t* from_winners[kCount];
  char* to[kCount];
  uint8_t* to_winners[kCount];
  int32_t room[kCount];  // the elements from a vector to the end of its row
  int32_t first_output;

  JAXOPS_DEVICE Lines(const Pass& pass, int32_t walker, int32_t from_shift, int32_t to_shift) {
    const int32_t across = pass.across.peel(walker);
    first_output = pass.splits.peel(walker);
    const int32_t middle = pass.middle.peel(walker);
    auto offset = [&](const Stage& s) {
      return across * N + middle * s.line[1] + walker * s.line[2];
    };
    const int32_t d = pass.group_dimension;
    const int32_t left = pass.group_extent - (d == 0 ? across : d == 1 ? middle : walker);
#pragma unroll
    for (int g = 0; g < kCount; ++g) {
      // Past the last line, the thread repeats its first.
      const int32_t own = g * pass.group_spacing < left ? g : 0;
      const int32_t read = from_shift + offset(pass.from) + own * pass.from.group;
      const int32_t written = to_shift + offset(pass.to) + own * pass.to.group;
      from[g] = shared_memory<From>(pass.from.values) + read;
      from_winners[g] = shared_memory<uint8_t>(pass.from.winners + read);
      to[g] = shared_memory(pass.to.values + written * pass.to.item_size);
      to_winners[g] = shared_memory<uint8_t>(pass.to.winners + written);
      room[g] = pass.width - across * N - (d == 0 ? own * pass.to.group : 0);
    }
  }

  // Writes vector(g) at `offset` in the line that starts at starts[g], in pieces of `alignment`.
  template <class T, class Byte, class F>
  JAXOPS_DEVICE void write(Byte* const* starts, int32_t offset, int32_t alignment, F vector) const {
    Vec<T, N> vectors[kCount];
#pragma unroll
    for (int g = 0; g < kCount; ++g) vectors[g] = vector(g);
    auto in_pieces = [&]<int kPiece>(std::integral_constant<int, kPiece>) {
#pragma unroll
      for (int g = 0; g < kCount; ++g) {
        const auto pieces = bit_cast<Vec<Vec<T, kPiece>, N / kPiece>>(vectors[g]);
#pragma unroll
        for (int i = 0; i < N; i += kPiece) {
          if (i == 0 || i < room[g]) {
            store(reinterpret_cast<T*>(starts[g]) + offset + i, pieces[i / kPiece]);
          }
        }
      }
    };
    if (N == 1 || alignment == N) {
      in_pieces(std::integral_constant<int, N>{});
    } else if constexpr (N > 1) {
      alignment == 2 ? in_pieces(std::integral_constant<int, 2>{})
                     : in_pieces(std::integral_constant<int, 1>{});
    }
  }
};

template <class Mid, int N, bool kAligned, class T>
JAXOPS_DEVICE Vec<Mid, N> read_lanes(const T* from) {
  Vec<Mid, N> v;
  if constexpr (kAligned) {
    v = load_as<Mid, N>(from);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) v[i] = convert<Mid>(from[i]);
  }
  return v;
}

// One output on each of a thread's lines.
template <class Op, bool kFirst, int N, bool kAligned>
struct Totals {
  using Mid = typename Op::Mid;
  using From = std::conditional_t<kFirst, typename Op::In, Mid>;
  static constexpr int G = Lines<From, N>::kCount;

  // A byte's bits, read as a float, are the byte times 2^-149. CUDA multiplies such denormals at
  // full speed, so scaling the weights and the sums spares every tap a conversion.
  static constexpr bool kRaw = std::is_same_v<From, uint8_t> && std::is_same_v<Mid, float>;
  using Read = std::conditional_t<kRaw, uint32_t, Mid>;
  static constexpr float kWeightScale = kRaw ? 0x1p100f : 1, kSumScale = 0x1p49f;

  static constexpr int kUnits = kIsHalf<Mid> ? (N + 1) / 2 : N;
  using Units = Vec<std::conditional_t<kIsHalf<Mid>, Bits<2 * N / kUnits>, Mid>, kUnits>;

  Units values[G];
  uint32_t winners[G];  // a byte for each element

  JAXOPS_DEVICE Totals(const Pass& pass, const Lines<From, N>& lines, Span span,
                       const char* weights) {
    // Taps side by side are common, and need no instructions for their addresses.
    if (N == 1 && pass.tap_pitch == 1) {
      reduce<4>(pass, lines, span, 1, weights);
    } else {
      reduce<1>(pass, lines, span, pass.tap_pitch, weights);
    }
    if constexpr (kRaw) {
#pragma unroll
      for (int i = 0; i < G * N; ++i) values[i / N][i % N] *= kSumScale;
    }
  }

  JAXOPS_DEVICE Vec<Mid, N> line(int g) const { return bit_cast<Vec<Mid, N>>(values[g]); }

  template <int kUnroll>
  JAXOPS_DEVICE void reduce(const Pass& pass, const Lines<From, N>& lines, Span span, int32_t pitch,
                            const char* weights) {
    uint32_t code = 0;  // what the next tap adds to a winner, in every byte
    // Takes the tap `ahead` of the span's beginning.
    auto take = [&](int32_t ahead, bool first) {
      const float weight =
          Op::kWeighted ? *reinterpret_cast<const float*>(weights) * kWeightScale : 1;
#pragma unroll
      for (int g = 0; g < G; ++g) {
        const auto v =
            bit_cast<Units>(read_lanes<Read, N, kAligned>(lines.from[g] + span.begin + ahead));
        uint32_t codes = code;
        if constexpr (Op::kWinners && !kFirst) {
          codes += bit_cast<Bits<N>>(load<N>(lines.from_winners[g] + span.begin + ahead));
        }
        if (first) {
          values[g] = v, winners[g] = codes;
        } else {
          fold(g, v, weight, codes);
        }
      }
      weights += pass.weight_stride;
      code += static_cast<uint32_t>(pass.radix) * 0x01010101;
    };

    if (Op::kWeighted || span.begin == span.end) {
#pragma unroll
      for (int g = 0; g < G; ++g)
        values[g] = bit_cast<Units>(splat<N>(Op::identity())), winners[g] = 0;
    } else {  // a maximum starts as its first tap
      take(0, true);
      span.begin += pitch;
    }
#pragma unroll 1
    for (; span.begin < span.end; span.begin += kUnroll * pitch) {
#pragma unroll
      for (int i = 0; i < kUnroll; ++i) {
        if (i > 0 && i * pitch >= span.end - span.begin) break;
        take(i * pitch, false);
      }
    }
  }

  JAXOPS_DEVICE void fold(int g, const Units& v, float weight, uint32_t codes) {
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      if constexpr (!Op::kWinners) {
        values[g][i] = Op::combine(values[g][i], v[i], weight);
      } else if (Op::beats(v[i], values[g][i])) {
        values[g][i] = v[i];
        winners[g] = N == 1 ? codes : __byte_perm(winners[g], codes, 0x3210 + (4 << 4 * i));
      }
    }
  }
};

JAXOPS_DEVICE int32_t along(const int32_t (&values)[3], int axis) {
  return axis == 0 ? values[0] : axis == 1 ? values[1] : values[2];
}

template <class Op, bool kFirst, int N, bool kAligned = true>
JAXOPS_DEVICE void run_pass(const Op& op, const Pass& pass, bool last, const Box& in,
                            const Box& out) {
  using Output = Totals<Op, kFirst, N, kAligned>;
  const int32_t outputs = along(out.shape.size, pass.axis), splits = pass.splits.divisor();
#pragma unroll 1
  for (int32_t walker = threadIdx.x; walker < pass.walkers; walker += kTileThreads) {
    const Lines<typename Output::From, N> lines(pass, walker, kFirst ? in.shift : 0,
                                                last ? out.shift : 0);
    const Span* span = shared_memory<Span>(pass.spans) + lines.first_output;
    const char* weights = shared_memory(pass.weights + lines.first_output * sizeof(float));
#pragma unroll 1
    for (int32_t o = lines.first_output; o < outputs; o += splits) {
      const Output totals(pass, lines, *span, weights);
      span += splits, weights += splits * sizeof(float);
      const int32_t at = o * pass.to.along;
      if (last) {
        op.with_output([&]<class T>(T) {
          lines.template write<T>(lines.to, at, pass.to.alignment,
                                  [&](int g) { return op.template result<T>(totals.line(g)); });
        });
      } else {
        lines.template write<typename Op::Mid>(lines.to, at, N,
                                               [&](int g) { return totals.line(g); });
      }
      if constexpr (Op::kWinners) {
        lines.template write<uint8_t>(
            lines.to_winners, at, last ? pass.to.alignment : N, [&](int g) {
              return bit_cast<Vec<uint8_t, N>>(static_cast<Bits<N>>(totals.winners[g]));
            });
      }
    }
  }
}

// Copies the tile's windows along a pass's axis to shared memory, and starts to copy their weights.
template <class Op>
JAXOPS_DEVICE void stage_windows(const Op& op, const Pass& pass, const Axis& axis, const Box& in,
                                 const Box& out) {
#pragma unroll 1
  for (int32_t o = threadIdx.x; o < along(out.shape.size, pass.axis); o += kTileThreads) {
    const Window w = axis.window(along(out.start, pass.axis) + o);
    shared_memory<Span>(pass.spans)[o] =
        span_of(w, along(in.start, pass.axis), pass.from.along, pass.tap_pitch);
    if constexpr (Op::kWeighted) {
      const float* from = static_cast<const float*>(axis.weights) + w.offset;
      char* to = shared_memory(pass.weights + o * sizeof(float));
      if (op.is_mean()) {
        *reinterpret_cast<float*>(to) = 1 / *from;
        continue;
      }
#pragma unroll 1
      for (int32_t left = pass.weight_stride ? w.count : min(w.count, 1); left > 0; --left) {
        copy_async<4>(to, from);
        to += pass.weight_stride, from += axis.weight_step;
      }
    }
  }
}

template <class Op>
__global__ void __launch_bounds__(kTileThreads, 6)
    separable_tiles(const __grid_constant__ Op op, const __grid_constant__ Plan plan,
                    const __grid_constant__ Schedule s) {
  constexpr int N = kPassLanes;
  Box in, out;
  s.tiling.find(plan, in, out);
  stage(shared_memory<typename Op::In>(), op.x, s.tiling.in, in);
  stage_windows(op, s.first, plan.axes[s.first.axis], in, out);
  if (s.count > 2) stage_windows(op, s.middle, plan.axes[1], in, out);
  if (s.count > 1) stage_windows(op, s.final, plan.axes[s.final.axis], in, out);
  await_tiles();

  if (!s.first.vectors) {
    run_pass<Op, true, 1>(op, s.first, s.count == 1, in, out);
  } else if (s.first.from.alignment == N) {
    run_pass<Op, true, N>(op, s.first, s.count == 1, in, out);
  } else {
    run_pass<Op, true, N, false>(op, s.first, s.count == 1, in, out);
  }
  __syncthreads();
  if (s.count > 2) {
    run_pass<Op, false, N>(op, s.middle, false, in, out);
    __syncthreads();
  }
  if (s.count > 1) {
    // With winners the columns went first, and only they can lack vectors.
    if (Op::kWinners || s.final.vectors) {
      run_pass<Op, false, N>(op, s.final, true, in, out);
    } else if constexpr (!Op::kWinners) {
      run_pass<Op, false, 1>(op, s.final, true, in, out);
    }
    __syncthreads();
  }

  const Stage result = s.count > 1 ? s.final.to : s.first.to;
  op.with_output([&]<class T>(T) {
    unstage(static_cast<T*>(op.y), shared_memory<T>(result.values), s.tiling.out, out);
  });
  if constexpr (Op::kWinners) {
    unstage(op.winners, shared_memory<uint8_t>(result.winners), s.tiling.out, out);
  }
}

template <class Op>
void launch_separable(Device device, const Op& op, const Plan& plan, const Schedule& s) {
  launch_kernel(device, separable_tiles<Op>, Grid{s.tiling.blocks, kTileThreads, s.shared_bytes},
                op, plan, s);
}

}  // namespace jaxops::cuda
