// Register-blocked matrix products, whose left factor and result are reached through pointers.
#pragma once

#include <vector>

#include "cpu/simd/ahead.h"

namespace jaxops::cpu::conv {

// The right factor is stored as panels of this many columns, each of them row-major.
template <class A>
constexpr int kPanel = kVectorRegisters / 8 * kLanes<A>;

// A multiple of the rows that stay in registers together, for any number of columns.
constexpr int kRowsAtOnce = 24;

// The shape of a right factor. Its columns are padded to whole vectors, with any values.
template <class A>
struct Panels {
  int64_t depth, columns;
  int64_t step = 0;  // between the rows of a single panel that is not packed

  int64_t padded() const { return round_up<int64_t>(columns, kLanes<A>); }
  int64_t size() const { return depth * padded(); }

  // Calls f(first column, columns, offset, step) for each panel.
  template <class F>
  JAXOPS_INLINE void for_each(F&& f) const {
    for (int64_t c = 0; c < columns; c += kPanel<A>) {
      const int64_t count = std::min<int64_t>(kPanel<A>, columns - c);
      f(c, count, c * depth, step ? step : round_up<int64_t>(count, kLanes<A>));
    }
  }
};

// Row i is made of `runs` equal runs, of which run r starts at pointers[r * pitch + i] + offset.
template <class A>
struct Left {
  const A* const* pointers;
  int64_t offset, rows;
  int64_t runs = 1, pitch = 0;
};

// Row i starts at pointers[i] + offset. It gets the product plus what it holds if `add`, and else
// plus any `bias`, which is padded like the columns. Rows may overlap if they add.
template <class A>
struct Out {
  A* const* pointers;
  int64_t offset;
  bool add;
  const A* bias = nullptr;
};

// The order of each sum depends only on the depth and the runs.
template <class A>
void multiply(const Left<A>& left, const A* right, Panels<A> panels, const Out<A>& out,
              Ahead& ahead);

// The same for a left factor of one run that is stored transposed, with a pointer for each column.
template <class A>
void multiply_transposed(const Left<A>& left, const A* right, Panels<A> panels, const Out<A>& out,
                         Ahead& ahead);

// Pointers to `count` rows that are `step` apart.
template <class A>
std::vector<A*> row_pointers(A* first, int64_t count, int64_t step) {
  std::vector<A*> pointers(count);
  for (int64_t i = 0; i < count; ++i) pointers[i] = first + i * step;
  return pointers;
}

}  // namespace jaxops::cpu::conv
