// Threads, memory and a log for the CPU kernels.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "ffi/runtime/types.h"

namespace jaxops::cpu {

// Hands out the numbers [0, count) in runs, each number to one thread.
class Tasks {
 public:
  Tasks(int64_t count, int threads) : count_(count), threads_(threads) {}

  // Claims the run [begin, end). Runs shrink as the work runs out. False when none is left.
  bool claim(int64_t& begin, int64_t& end);

  template <class F>
  void for_each(F&& f) {
    for (int64_t begin, end; claim(begin, end);) {
      for (int64_t task = begin; task < end; ++task) f(task);
    }
  }

 private:
  const int64_t count_;
  const int threads_;
  std::atomic<int64_t> next_ = 0;
};

// Runs `worker` on the caller and on as many threads of XLA's pool as the work repays. A worker
// sets up its scratch and then claims tasks. `cost` is the bytes that the whole job moves, or its
// like in arithmetic. A worker's exception is rethrown here. Results must not depend on which
// thread gets which task.
void parallel(Device device, int64_t count, int64_t cost,
              const std::function<void(Tasks&)>& worker);

// Asks for huge pages under a large result: page faults otherwise cost more than filling it.
void prepare_result(const Buffer& result);

// Appends `name`, once in a process, to the file that JAXOPS_STRATEGY_LOG names, if it is set.
void log_strategy(const char* name);

// Uninitialised memory, aligned for any vector.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t size = 0)
      : data_(size ? static_cast<T*>(::operator new(size * sizeof(T), kAlignment)) : nullptr) {}
  T* data() const { return data_.get(); }
  T& operator[](int64_t i) const { return data()[i]; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(T* p) const { ::operator delete(p, kAlignment); }
  };
  std::unique_ptr<T, Free> data_;
};

}  // namespace jaxops::cpu
