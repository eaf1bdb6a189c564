// For few channels and windows that follow no simple pattern: lanes are different lines.
//
// A group of lines is transposed, piece by piece, so that its pixels become wide. A pass for wide
// pixels folds each piece, whose result is transposed back.
//
// For Pillow's weights in AVX2, transposing the rows is 1.3 times as fast as shuffling them.
#pragma once

#include <functional>

#include "cpu/windows/bytes/groups.h"
#include "cpu/windows/separable/runs.h"

namespace jaxops::cpu {

struct Transposition {
  int in_size, out_size;  // of a value, in bytes
  int tag_size;           // at the destination: the source has no tags
  int lines;              // of a group
};

Pass* new_transposed(const Axis& axis, const Transposition& how, std::function<Pass*()> new_wide);

Estimate estimate_transposed(const Situation& s);

inline constexpr Strategy kTransposed{.name = "transposed",
                                      .writes = Access::kNative,
                                      .transposes = true,
                                      .serves = [](const Traits& t) { return t.value_size < 8; },
                                      .estimate = estimate_transposed};

// It wraps the general pass, of an operation or of bytes.
struct TransposedRow {
  static constexpr const Strategy* kStrategy = &kTransposed;

  template <class Op, class From, class To>
    requires Compiled<kTransposed, Op, From, To>
  static Pass* make(int lines, const Op& op, From, To) {
    return new_transposed(op.axis, {From::kItemSize, To::kItemSize, kTraitsOf<Op>.tag_size, lines},
                          [&op] { return new Runs<Op, From, To>(op); });
  }

  template <class A>
  static Pass* make(int lines, const Axis& axis, A arithmetic) {
    return new_transposed(axis, {sizeof(typename A::From), sizeof(typename A::To), 0, lines},
                          [=] { return new Groups(axis, arithmetic); });
  }
};

}  // namespace jaxops::cpu
