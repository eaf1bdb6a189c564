#include "cpu/runtime.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>
#include <string>

#include "ffi/runtime/call.h"
#include "xla/ffi/api/ffi.h"

namespace jaxops {

const bool kHostMemory = true;

namespace cpu {
namespace {

// Waking a thread of the pool takes about as long as moving this many bytes.
constexpr int64_t kCostPerThread = 256 << 10;
constexpr int64_t kHugePage = 2 << 20;
constexpr int kSpinsBeforeSleep = 1 << 16;

// The caller waits only for helpers that have joined. Waiting for every scheduled one deadlocks
// when concurrent calls occupy the whole pool.
class Job {
 public:
  Job(int64_t count, int threads, const std::function<void(Tasks&)>& worker)
      : tasks_(count, threads), worker_(worker) {}

  void help() {
    if (!(state_.fetch_add(1) & kClosed)) work();
    if (state_.fetch_sub(1) == kClosed + 1) state_.notify_one();
  }

  void lead() {
    work();
    uint32_t seen = state_.fetch_or(kClosed) | kClosed;
    for (int spins = 0; seen != kClosed; seen = state_.load()) {
      if (++spins > kSpinsBeforeSleep) state_.wait(seen);
    }
    if (error_) std::rethrow_exception(error_);
  }

 private:
  void work() {
    try {
      worker_(tasks_);
    } catch (...) {
      const std::lock_guard lock(error_mutex_);
      error_ = std::current_exception();
    }
  }

  static constexpr uint32_t kClosed = 1u << 31;
  Tasks tasks_;
  const std::function<void(Tasks&)>& worker_;  // dangles once the job is closed
  std::atomic<uint32_t> state_ = 0;            // kClosed, plus the helpers inside `help`
  std::mutex error_mutex_;
  std::exception_ptr error_;
};

}  // namespace

bool Tasks::claim(int64_t& begin, int64_t& end) {
  begin = next_.load(std::memory_order_relaxed);
  do {
    if (begin >= count_) return false;
    end = threads_ == 1 ? count_ : begin + ceil_div<int64_t>(count_ - begin, 2 * threads_);
  } while (!next_.compare_exchange_weak(begin, end, std::memory_order_relaxed));
  return true;
}

void parallel(Device device, int64_t count, int64_t cost,
              const std::function<void(Tasks&)>& worker) {
  const int64_t useful = std::min(count, cost / kCostPerThread);
  if (useful <= 1 || !device.api) {  // a task that calls an engine may keep it to its own thread
    Tasks tasks(count, 1);
    return worker(tasks);
  }
  xla::ffi::DiagnosticEngine diagnostic;
  auto pool =
      *xla::ffi::CtxDecoding<xla::ffi::ThreadPool>::Decode(device.api, device.context, diagnostic);
  const int threads = static_cast<int>(std::clamp<int64_t>(pool.num_threads(), 1, useful));
  const auto job = std::make_shared<Job>(count, threads, worker);
  for (int i = 1; i < threads; ++i) pool.Schedule([job] { job->help(); });
  job->lead();
}

void prepare_result([[maybe_unused]] const Buffer& result) {
#ifdef MADV_HUGEPAGE
  if (result.bytes() < 2 * kHugePage) return;
  const int64_t address = reinterpret_cast<intptr_t>(result.data);
  const int64_t begin = round_up(address, kHugePage);
  const int64_t end = (address + result.bytes()) / kHugePage * kHugePage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);  // advice: failing is fine
#endif
}

void log_strategy(const char* name) {
  static const char* const variable = std::getenv("JAXOPS_STRATEGY_LOG");
  if (!variable) return;
  static std::mutex mutex;
  static std::set<std::string> seen;
  const std::lock_guard lock(mutex);
  if (!seen.insert(name).second) return;
  if (std::FILE* file = std::fopen(variable, "a"))
    std::fprintf(file, "%s\n", name), std::fclose(file);
}

}  // namespace cpu
}  // namespace jaxops
