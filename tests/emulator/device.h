// The state of the emulated device, which is used by one call at a time.
#pragma once

#include <cuda_runtime.h>

#include <cstdlib>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace emulator {

// Every call runs once in each order of blocks, warps and lanes.
enum Order { kAscending, kDescending, kShuffled, kOrders };
extern Order order;

// The numbers [0, count) in the current order.
std::vector<unsigned> ordered(size_t count);

// What uninitialised memory holds: first a NaN in every float type, then other values.
inline int poison() { return order == kAscending ? 0xff : order == kDescending ? 0x7b : 0xc5; }

// Poisoned memory of exactly `size` bytes, which AddressSanitizer guards on both sides.
using Memory = std::unique_ptr<char, decltype(&free)>;
Memory allocate(size_t size);

// The call's arrays. Only a kernel may touch them, so `guard_arrays` makes AddressSanitizer fail
// any other access, as a card would crash.
extern std::vector<std::span<char>> arrays;
void guard_arrays(bool guarded);

// Runs the block `blockIdx`. Returns why it failed, or null.
const char* run_block(size_t shared_bytes, void (*thread)(void*), void* closure);

}  // namespace emulator
