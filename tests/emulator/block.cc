// Runs one block, with a fiber for each thread. A warp runs as far as it can before the next one
// starts, and a lane likewise, which gives a missing barrier every chance to show.
#include <sys/mman.h>
#include <ucontext.h>

#include "tests/emulator/device.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr size_t kStackBytes = 256 << 10, kGuardBytes = 64 << 10;
constexpr int kMaxThreads = 1024;

// The buffer of __builtin_setjmp, which unlike swapcontext makes no system call.
using Context = void* [5];

struct Copy {
  void* to;
  const void* from;
  int bytes, group;
};

struct Fiber {
  enum State { kReady, kAtBarrier, kAtExchange, kDone } state = kDone;
  bool parked = false;  // whether `context` is waiting for a thread to run
  char* stack = nullptr;
  Context context;
  dim3 index;
  size_t exchanged_bytes;
  std::vector<Copy> copies;
  int groups;
};

// A lane may fill its slot for the next exchange while others still read this one's.
struct Warp {
  char slots[2][32][kSlotBytes];
  int turn;
  unsigned present;
};

Fiber fibers[kMaxThreads];
Warp warps[kMaxThreads / 32];
Context scheduler;

struct {
  void (*thread)(void*);
  void* closure;
  char* shared;
  size_t shared_bytes;
  int current, votes, counted;
  const char* failure;
} block;

[[gnu::noipa]] void jump(Context to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void transfer(Context from, Context to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void suspend(Fiber::State state) {
  Fiber& fiber = fibers[block.current];
  fiber.state = state;
  transfer(fiber.context, scheduler);
}

void serve() {
  for (;;) {
    block.thread(block.closure);
    fibers[block.current].parked = true;
    suspend(Fiber::kDone);
  }
}

[[gnu::noipa]] void enter(Fiber& fiber) {
  if (!fiber.stack) {
    fiber.stack = static_cast<char*>(
        mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(fiber.stack, kGuardBytes, PROT_NONE);
  }
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack, .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&context, serve, 0);
  setcontext(&context);
}

[[gnu::noipa]] void start(Fiber& fiber) {
  if (!__builtin_setjmp(scheduler)) enter(fiber);
}

void resume(int thread, bool fresh) {
  Fiber& fiber = fibers[thread];
  block.current = thread;
  threadIdx = fiber.index;
  const bool has_context = !fresh || fiber.parked;
  fiber.parked = false;
  has_context ? transfer(scheduler, fiber.context) : start(fiber);
}

// Runs a warp until each lane has exited or reached a barrier.
void run_warp(int index, int size, const std::vector<unsigned>& lanes, bool fresh) {
  Fiber* own = fibers + 32 * index;
  Warp& warp = warps[index];
  for (;; fresh = false) {
    for (int lane : lanes) {
      if (lane < size && own[lane].state == Fiber::kReady) resume(32 * index + lane, fresh);
      if (block.failure) return;
    }
    unsigned waiting = 0;
    for (int lane = 0; lane < size; ++lane) {
      waiting |= unsigned{own[lane].state == Fiber::kAtExchange} << lane;
    }
    if (!waiting) return;
    const size_t bytes = own[__builtin_ctz(waiting)].exchanged_bytes;
    for (int lane = 0; lane < 32; ++lane) {
      if (lane >= size || own[lane].state == Fiber::kDone) {
        memset(warp.slots[warp.turn][lane], poison(), kSlotBytes);
      } else if (own[lane].state == Fiber::kAtExchange && own[lane].exchanged_bytes == bytes) {
        own[lane].state = Fiber::kReady;
      } else {
        block.failure = "the lanes of a warp wait for different things";
        return;
      }
    }
    warp.present = waiting;
    warp.turn ^= 1;
  }
}

}  // namespace

const char* run_block(size_t shared_bytes, void (*thread)(void*), void* closure) {
  const Memory shared = allocate(shared_bytes);
  block = {thread, closure, shared_bytes ? shared.get() : nullptr, shared_bytes, 0, 0, 0, nullptr};
  const int threads = blockDim.x * blockDim.y * blockDim.z;
  for (int t = 0; t < threads; ++t) {
    Fiber& fiber = fibers[t];
    fiber.state = Fiber::kReady;
    fiber.index = dim3(t % blockDim.x, t / blockDim.x % blockDim.y, t / blockDim.x / blockDim.y);
    fiber.copies.clear();
    fiber.groups = 0;
  }
  for (bool fresh = true, waiting = true; waiting; fresh = false) {
    const auto lanes = ordered(32);
    for (int warp : ordered((threads + 31) / 32)) {
      run_warp(warp, min(32, threads - 32 * warp), lanes, fresh);
      if (block.failure) return block.failure;
    }
    waiting = false;
    for (int t = 0; t < threads; ++t) {
      if (fibers[t].state == Fiber::kAtBarrier) fibers[t].state = Fiber::kReady, waiting = true;
    }
    block.counted = block.votes;
    block.votes = 0;
  }
  return nullptr;
}

void fail(const char* message) {
  block.failure = message;
  suspend(Fiber::kDone);
  abort();
}

char* shared_memory() { return block.shared; }

int lane() { return block.current % 32; }

int barrier(bool predicate) {
  block.votes += predicate;
  suspend(Fiber::kAtBarrier);
  return block.counted;
}

Lanes<char> exchange_bytes(const void* value, size_t size) {
  Warp& warp = warps[block.current / 32];
  auto* slots = warp.slots[warp.turn];
  memcpy(slots[lane()], value, size);
  fibers[block.current].exchanged_bytes = size;
  suspend(Fiber::kAtExchange);
  return {slots[0], warp.present};
}

void copy_async(void* to, const void* from, int bytes) {
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % bytes) {
    fail("cp.async got a misaligned address");
  }
  if (to < block.shared || static_cast<char*>(to) + bytes > block.shared + block.shared_bytes) {
    fail("cp.async wrote outside shared memory");
  }
  Fiber& fiber = fibers[block.current];
  memset(to, poison(), bytes);
  fiber.copies.push_back({to, from, bytes, fiber.groups});
}

void commit_copies() { ++fibers[block.current].groups; }

void wait_copies(int pending) {
  Fiber& fiber = fibers[block.current];
  std::erase_if(fiber.copies, [&](const Copy& copy) {
    if (copy.group >= fiber.groups - pending) return false;
    // AddressSanitizer intercepts both.
    copy.from ? memcpy(copy.to, copy.from, copy.bytes) : memset(copy.to, 0, copy.bytes);
    return true;
  });
}

}  // namespace emulator
