#include "cpu/conv/blocks.h"

#include "cpu/simd/transpose.h"

namespace jaxops::cpu::conv {
namespace {

template <class A, class From, class To>
void move(const From* from, int64_t from_step, To* to, int64_t to_step, int64_t rows,
          int64_t columns, bool transposed) {
  if (transposed) {
    return transpose<A>(from, from_step, to, to_step, rows, columns);
  }
  for (int64_t r = 0; r < rows; ++r) convert<A>(from + r * from_step, to + r * to_step, columns);
}

// Calls f with a pointer to the buffer's elements, whose type of sums is A.
template <class A, class F>
void with_elements(const Buffer& buffer, F&& f) {
  with_float(buffer.type, [&]<class T>(T) {
    if constexpr (std::is_same_v<SumOf<T>, A>) f(buffer.as<T>());
  });
}

}  // namespace

template <class A>
void read_block(const Buffer& from, Block b, bool transposed, A* to, int64_t step) {
  with_elements<A>(from, [&](const auto* data) {
    move<A>(data + b.offset, b.step, to, step, b.rows, b.columns, transposed);
  });
}

template <class A>
void write_block(const Buffer& to, Block b, bool transposed, const A* from, int64_t step) {
  if (transposed) std::swap(b.rows, b.columns);
  with_elements<A>(to, [&](auto* data) {
    move<A>(from, step, data + b.offset, b.step, b.rows, b.columns, transposed);
  });
}

template void read_block(const Buffer&, Block, bool, float*, int64_t);
template void read_block(const Buffer&, Block, bool, double*, int64_t);
template void write_block(const Buffer&, Block, bool, const float*, int64_t);
template void write_block(const Buffer&, Block, bool, const double*, int64_t);

}  // namespace jaxops::cpu::conv
