// Keeps the compiler from reasoning about a pointer.
#pragma once

#include "cpu/simd/vectors.h"

namespace jaxops::cpu {

// For one that steps through unrolled code. GCC would compute all its values before the enclosing
// loop, and keep them on the stack.
template <class T>
JAXOPS_INLINE T* opaque(T* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

}  // namespace jaxops::cpu
