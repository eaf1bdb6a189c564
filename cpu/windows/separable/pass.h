// One pass folds the windows of one axis, over a tile.
#pragma once

#include <algorithm>
#include <span>

#include "ffi/runtime/plan.h"

namespace jaxops::cpu {

// A position in an array of values, and in the array of their tags if they have any.
struct Port {
  void* value_array = nullptr;
  void* tag_array = nullptr;
  int64_t offset = 0;
  int64_t constant = 0;  // for a format that serves several types

  Port operator+(int64_t elements) const {
    return {value_array, tag_array, offset + elements, constant};
  }
  template <class T>
  T* values() const {
    return static_cast<T*>(value_array) + offset;
  }
  template <class T>
  T* tags() const {
    return static_cast<T*>(tag_array) + offset;
  }
};

// Repetitions of a pass, and the elements between them at its source and its destination.
struct Lines {
  int64_t count, from, to;
  // If not empty, the only ones whose results will be read.
  std::span<const int32_t> needed = {};
};

// Which strategies can read or write a format. The others go through a copy. kNative is the format
// of the intermediates, and kSlack an intermediate itself, past whose end a vector may be read.
enum class Access { kCopy, kRuns, kAll, kNative, kSlack };

// One line: outputs [begin, end) from `in_count` inputs, of which the first is `in_begin`.
struct Line {
  int32_t begin, end, in_begin, in_count;
  int64_t width;                // the contiguous elements of one input or output
  int64_t in_pitch, out_pitch;  // the elements from one input, or output, to the next
  int32_t group;                // how many lines follow each other with no gap, as far as it helps
  bool slack = false;           // whether a vector may be read past the last input

  bool operator==(const Line&) const = default;
};

// The outputs that a kernel computes on each line, and those lines.
struct Middle {
  int64_t length;
  Lines lines;
};

// Where lines of `outputs` elements, from `slope` times as many, follow each other, their middles
// are one. The edges must then overwrite what it made of the joints.
inline Middle join(int64_t length, const Lines& lines, int64_t outputs, int slope) {
  if (lines.to != outputs || lines.from != outputs * slope) return {length, lines};
  return {length + (lines.count - 1) * outputs, {1, 0, 0}};
}

// Memory that a pass asks for as it goes. Passes otherwise take turns at reading and at writing,
// and leave the memory half idle.
struct Lookahead {
  static constexpr int kLine = 64, kPer = 64;

  // Each of these follows N elements that the pass has written. `next` asks for one line at most.
  template <int N>
  void next() {
    __builtin_prefetch(reinterpret_cast<const void*>(at));
    at += std::min<uintptr_t>(kLine, rate * N / kPer);
  }
  template <int N>
  void next_lines() {
    const uintptr_t end = at + rate * N / kPer;
    for (; at < end; at += kLine) __builtin_prefetch(reinterpret_cast<const void*>(at));
    at = end;
  }

  uintptr_t at = 0;
  uintptr_t rate = 0;  // in bytes, for each kPer elements
};

// The inputs that a window moves by, from one output to the next.
inline double slope(const Axis& a) { return double(a.advance) / a.period; }

// The first of the inputs behind the outputs [begin, end), and how many they are.
inline std::pair<int32_t, int32_t> inputs_of(const Axis& a, int32_t begin, int32_t end) {
  int32_t low = a.n, high = 0;
  for (int32_t o = begin; o < end; ++o) {
    const Window w = a.window(o);
    if (w.count == 0) continue;
    low = std::min(low, w.first);
    high = std::max(high, w.first + (w.count - 1) * a.step + 1);
  }
  return high ? std::pair(low, high - low) : std::pair(0, 0);
}

// A pass keeps tables for the line that it was last prepared for, and so belongs to one thread.
class Pass {
 public:
  virtual ~Pass() = default;
  virtual void prepare(const Line& line) = 0;
  virtual void run(const Port& from, const Port& to, const Lines& lines) const = 0;

  mutable Lookahead lookahead;
};

}  // namespace jaxops::cpu
