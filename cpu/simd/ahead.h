// Memory that a loop asks for a line at a time, so that the next task finds it in the cache.
//
// The hardware does not see it coming, since arithmetic on cached data lies between the reads.
#pragma once

#include "cpu/simd/vectors.h"

namespace jaxops::cpu {

class Ahead {
 public:
  // Lines to ask for. With none left, it stays on one that is cached.
  struct Cursor {
    uintptr_t address, step;

    JAXOPS_INLINE void advance() {
      __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
      address += step;
    }
  };

  // Asks for the `count` elements that start `skipped` after `data`. It takes two such ranges.
  template <class T>
  void add(const T* data, int64_t skipped, int64_t count) {
    later_ = now_;
    now_ = {reinterpret_cast<uintptr_t>(data) + skipped * sizeof(T), count * int64_t{sizeof(T)}};
  }

  JAXOPS_INLINE Cursor take(int64_t lines) {
    if (now_.bytes <= 0) now_ = std::exchange(later_, {});
    if (now_.bytes <= 0) return {reinterpret_cast<uintptr_t>(this), 0};
    now_.bytes -= lines * kLine;
    return {std::exchange(now_.address, now_.address + lines * kLine), kLine};
  }

 private:
  static constexpr int kLine = 64;
  struct Bytes {
    uintptr_t address;
    int64_t bytes;
  } now_{}, later_{};
};

}  // namespace jaxops::cpu
