// What the emulated CUDA built-ins, and the host twins of PTX, ask of the emulator.
#pragma once

#include <cstddef>
#include <cstring>

namespace emulator {

constexpr size_t kSlotBytes = 64;

// Ends the running kernel, and fails its call.
[[noreturn]] void fail(const char* message);

char* shared_memory();
int lane();

// Waits for the block's other threads, and counts those whose `predicate` holds.
int barrier(bool predicate);

// What the 32 lanes of a warp gave to one `exchange`. It is valid until the thread's next one.
template <class T>
struct Lanes {
  const char* slots;
  unsigned present;  // the lanes that have not exited; the others hold poison

  T operator[](int lane) const {
    T value;
    __builtin_memcpy(&value, slots + lane * kSlotBytes, sizeof(T));
    return value;
  }
};

Lanes<char> exchange_bytes(const void* value, size_t size);

// Waits for the warp's other lanes, and returns the `value` of each.
template <class T>
Lanes<T> exchange(const T& value) {
  static_assert(sizeof(T) <= kSlotBytes);
  const Lanes<char> lanes = exchange_bytes(&value, sizeof(T));
  return {lanes.slots, lanes.present};
}

// The destination holds poison until the copy is waited for. A null source gives zeros.
void copy_async(void* to, const void* from, int bytes);
void commit_copies();
void wait_copies(int pending);

}  // namespace emulator
