// A module like jaxops._cuda, whose handlers take host memory. Each call runs in every order, on
// copies of its arrays, since XLA's arena would hide an overrun.
#include <array>
#include <mutex>
#include <utility>

#include "ffi/runtime/call.h"
#include "ffi/runtime/exports.h"
#include "tests/emulator/device.h"
#include "xla/ffi/api/ffi.h"

namespace emulator {
namespace {

constexpr size_t kMaxHandlers = 64;

size_t size_of(const XLA_FFI_Buffer& b) {
  size_t bytes = xla::ffi::ByteWidth(static_cast<xla::ffi::DataType>(b.dtype));
  for (int i = 0; i < b.rank; ++i) bytes *= b.dims[i];
  return bytes;
}

// A call's operands or its results, moved to memory of their own.
struct Arrays {
  Arrays(void** given, size_t count)
      : originals(reinterpret_cast<XLA_FFI_Buffer**>(given),
                  reinterpret_cast<XLA_FFI_Buffer**>(given) + count) {
    for (const XLA_FFI_Buffer* original : originals) {
      memory.push_back(allocate(size_of(*original)));
      copies.push_back(*original);
      copies.back().data = memory.back().get();
    }
    for (XLA_FFI_Buffer& copy : copies) pointers.push_back(&copy);
  }

  std::vector<XLA_FFI_Buffer*> originals;
  std::vector<Memory> memory;
  std::vector<XLA_FFI_Buffer> copies;
  std::vector<void*> pointers;
};

// Scratch is a last result of bytes with a shape of its own. What is left in it does not matter.
bool is_scratch(const std::vector<XLA_FFI_Buffer>& results, size_t index) {
  const XLA_FFI_Buffer &first = results[0], &own = results[index];
  return index + 1 == results.size() && own.dtype == XLA_FFI_DataType_U8 &&
         !std::equal(first.dims, first.dims + first.rank, own.dims, own.dims + own.rank);
}

XLA_FFI_Error* error(const XLA_FFI_Api* api, const char* message) {
  XLA_FFI_Error_Create_Args args{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, message,
                                 XLA_FFI_Error_Code_INTERNAL};
  return api->XLA_FFI_Error_Create(&args);
}

XLA_FFI_Error* emulate(jaxops::Entry entry, XLA_FFI_CallFrame* given) {
  if (given->extension_start && given->extension_start->type == XLA_FFI_Extension_Metadata) {
    return entry(given);
  }
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  XLA_FFI_Api api = *given->api;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args*) -> XLA_FFI_Error* { return nullptr; };

  std::vector<Arrays> runs;
  for (Order next : {kAscending, kDescending, kShuffled}) {
    if (jaxops::kHostMemory && next != kAscending) break;  // the CPU kernels follow no order
    order = next;
    Arrays operands(given->args.args, given->args.size);
    Arrays& results = runs.emplace_back(given->rets.rets, given->rets.size);
    for (size_t i = 0; i < operands.copies.size(); ++i) {
      const XLA_FFI_Buffer& original = *operands.originals[i];
      if (size_of(original) == 0) continue;
      for (size_t r = 0; r < results.copies.size(); ++r) {
        const bool aliased =
            results.originals[r]->data == original.data && size_of(results.copies[r]);
        if (aliased) operands.copies[i].data = results.copies[r].data;
      }
      memcpy(operands.copies[i].data, original.data, size_of(original));
    }

    XLA_FFI_CallFrame frame = *given;
    frame.api = &api;
    frame.args.args = operands.pointers.data();
    frame.rets.rets = results.pointers.data();
    arrays.clear();
    for (const Arrays* side : {&operands, &results}) {
      for (const XLA_FFI_Buffer& copy : side->copies) {
        if (!jaxops::kHostMemory) arrays.emplace_back(static_cast<char*>(copy.data), size_of(copy));
      }
    }
    guard_arrays(true);
    XLA_FFI_Error* const failure = entry(&frame);
    guard_arrays(false);
    if (failure) return failure;

    for (size_t i = 0; i < operands.copies.size(); ++i) {
      const XLA_FFI_Buffer& copy = operands.copies[i];
      const bool aliased = copy.data != operands.memory[i].get();
      if (!aliased && memcmp(copy.data, operands.originals[i]->data, size_of(copy))) {
        return error(given->api, "emulator: a kernel wrote to an operand");
      }
    }
    for (size_t r = 0; r < results.copies.size(); ++r) {
      const XLA_FFI_Buffer& copy = results.copies[r];
      if (!is_scratch(results.copies, r) &&
          memcmp(copy.data, runs[0].copies[r].data, size_of(copy))) {
        return error(given->api,
                     "emulator: a result depends on the order of threads, or on memory that "
                     "nothing wrote");
      }
    }
  }
  for (size_t r = 0; r < runs[0].copies.size(); ++r) {
    memcpy(runs[0].originals[r]->data, runs[0].copies[r].data, size_of(runs[0].copies[r]));
  }
  return nullptr;
}

// XLA takes plain functions, so each handler needs a wrapper of its own.
template <size_t... I>
void wrap_handlers(std::index_sequence<I...>) {
  static std::array<jaxops::Entry, sizeof...(I)> entries;
  const std::array<jaxops::Entry, sizeof...(I)> wrappers{
      [](XLA_FFI_CallFrame* frame) { return emulate(entries[I], frame); }...};
  size_t i = 0;
  for (auto& [name, entry] : jaxops::registry()) {
    entries.at(i) = std::exchange(entry, wrappers.at(i));
    ++i;
  }
}

}  // namespace
}  // namespace emulator

PyMODINIT_FUNC PyInit__emulator() {
  emulator::wrap_handlers(std::make_index_sequence<emulator::kMaxHandlers>());
  return jaxops::create_module("_emulator", JAXOPS_BACKEND);
}
