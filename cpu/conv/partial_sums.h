// Lets several tasks share the pixels behind each weight of the kernel's gradient.
#pragma once

#include "cpu/conv/stage.h"

namespace jaxops::cpu::conv {

// The time that some multiply-adds take, as the `cost` of `parallel`.
inline int64_t cost_of(const Conv& c, int64_t pixels) {
  constexpr int64_t kProductsPerByte = 4;
  return c.x.bytes() + c.y.bytes() + c.kernel.bytes() +
         pixels * c.shape.weights() / kProductsPerByte;
}

constexpr int64_t kMostPartialSums = 32;

// Each is laid out like the kernel, and the first is the result itself. How many there are depends
// on the shapes and the mask alone.
template <class A>
class PartialSums {
 public:
  // The weights are shared out among `tasks` already, and the pixels come in `units`.
  PartialSums(const Conv& c, int64_t tasks, int64_t pixels, int64_t units)
      : result_(c.kernel.as<A>()), size_(c.shape.weights()) {
    // Writing and adding a partial sum takes as long as a few dozen pixels.
    constexpr int64_t kFewestPixels = 128, kManyPixels = 2048, kFewTasks = 8, kManyTasks = 64;
    const int64_t needed = std::min(ceil_div(kFewTasks, tasks), pixels / kFewestPixels);
    const int64_t cheap = std::min(ceil_div(kManyTasks, tasks), pixels / kManyPixels);
    count_ = std::bit_floor<uint64_t>(
        std::clamp<int64_t>(std::min(std::max(needed, cheap), units), 1, kMostPartialSums));
    others_ = Scratch<A>((count_ - 1) * size_);
    prepare_result(c.kernel);
  }

  int64_t count() const { return count_; }
  A* operator[](int64_t i) const { return i ? &others_[(i - 1) * size_] : result_; }

  void finish(Device device) const {
    constexpr int64_t kLength = 2048;
    if (count_ == 1) return;
    parallel(device, ceil_div(size_, kLength), count_ * size_ * sizeof(A), [&](Tasks& tasks) {
      tasks.for_each([&](int64_t task) {
        const Range run = piece(task, kLength, size_);
        A* const to = result_ + run.begin;
        for (int64_t i = 1; i < count_; ++i) add_run((*this)[i] + run.begin, to, run.size());
      });
    });
  }

 private:
  A* const result_;
  const int64_t size_;
  int64_t count_;
  Scratch<A> others_;
};

}  // namespace jaxops::cpu::conv
