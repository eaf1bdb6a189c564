// What lies outside an image. jaxops/reference/fill.py has the same formulas.
#pragma once

#include "ffi/runtime/types.h"

namespace jaxops {

// The modes of numpy.pad, with what each puts before the cells a b c d.
enum class FillMode : int32_t {
  kConstant,
  kEdge,       // a a a
  kReflect,    // d c b
  kSymmetric,  // c b a
  kWrap,       // b c d
};

// The mode that an attribute names.
inline FillMode fill_mode(int64_t attribute) {
  require(attribute >= 0 && attribute <= int64_t(FillMode::kWrap),
          "the fill's mode must be a known one");
  return FillMode(attribute);
}

// The cell in [0, n) that stands for any `index` of a signed type. Under a constant fill, that is
// the nearest one.
template <class I>
JAXOPS_HOST_DEVICE I fold(I index, I n, FillMode mode) {
  if (index >= 0 && index < n) return index;
  if (mode <= FillMode::kEdge || n == 1) return index < 0 ? 0 : n - 1;
  const I length = mode == FillMode::kReflect ? n - 1 : n;
  I turns = index / length, rest = index % length;
  if (rest < 0) rest += length, --turns;
  return mode == FillMode::kWrap || turns % 2 == 0 ? rest : n - 1 - rest;
}

}  // namespace jaxops
