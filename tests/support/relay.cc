// Hands XLA's custom calls to a process for another processor, such as aarch64 under qemu.
//
// Both processes compile this file, and map one arena at one address. XLA's structs have the same
// layout in both, so a call is a deep copy of its frame, and a byte through a pipe each way.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <mutex>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace {

struct Request {
  size_t handler;
  XLA_FFI_CallFrame frame;
  XLA_FFI_Error_Code code;
  char error[1024];
};

constexpr size_t kArenaBytes = size_t{1} << 32, kMostHandlers = 64;
Request* const request = reinterpret_cast<Request*>(size_t{1} << 44);
char* unused;
int incoming, outgoing;

// Moves `count` objects to the arena. They get no more alignment than XLA promises.
template <class T>
T* move(T*& pointer, size_t count = 1) {
  const size_t bytes = count * sizeof(T);
  void* const copy = bytes ? std::memcpy(unused, pointer, bytes) : unused;
  unused += bytes / 16 * 16 + 16;
  return pointer = static_cast<T*>(copy);
}

template <class T>
T* move_as(void*& pointer, size_t count = 1) {
  return move(reinterpret_cast<T*&>(pointer), count);
}

size_t width(XLA_FFI_DataType type) { return xla::ffi::ByteWidth(xla::ffi::DataType(type)); }

size_t bytes_of(const XLA_FFI_Buffer& buffer) {
  size_t bytes = width(buffer.dtype);
  for (int i = 0; i < buffer.rank; ++i) bytes *= buffer.dims[i];
  return bytes;
}

template <class Side>
void move_buffers(Side& side, void**& buffers) {
  move(side.types, side.size), move(buffers, side.size);
  for (int i = 0; i < side.size; ++i) {
    XLA_FFI_Buffer& buffer = *move_as<XLA_FFI_Buffer>(buffers[i]);
    move(buffer.dims, buffer.rank), move_as<char>(buffer.data, bytes_of(buffer));
  }
}

void move_attributes(XLA_FFI_Attrs& all) {
  move(all.types, all.size), move(all.names, all.size), move(all.attrs, all.size);
  for (int i = 0; i < all.size; ++i) {
    XLA_FFI_ByteSpan& name = *move(all.names[i]);
    move(name.ptr, name.len);
    if (all.types[i] == XLA_FFI_AttrType_STRING) {
      XLA_FFI_ByteSpan& text = *move_as<XLA_FFI_ByteSpan>(all.attrs[i]);
      move(text.ptr, text.len);
    } else if (all.types[i] == XLA_FFI_AttrType_SCALAR) {
      XLA_FFI_Scalar& scalar = *move_as<XLA_FFI_Scalar>(all.attrs[i]);
      move_as<char>(scalar.value, width(scalar.dtype));
    } else {
      XLA_FFI_Array& array = *move_as<XLA_FFI_Array>(all.attrs[i]);
      move_as<char>(array.data, array.size * width(array.dtype));
    }
  }
}

XLA_FFI_Buffer& buffer(void** buffers, int i) { return *static_cast<XLA_FFI_Buffer*>(buffers[i]); }

XLA_FFI_Error* send(size_t handler, XLA_FFI_CallFrame* given) {
  if (given->extension_start && given->extension_start->type == XLA_FFI_Extension_Metadata) {
    static const auto idle = xla::ffi::Ffi::Bind().To([] { return xla::ffi::Error::Success(); });
    return idle->Call(given);
  }
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  *request = {handler, *given, XLA_FFI_Error_Code_OK, ""};
  unused = reinterpret_cast<char*>(request) + 4096;
  XLA_FFI_CallFrame& frame = request->frame;
  frame.extension_start = nullptr;
  move_buffers(frame.args, frame.args.args), move_buffers(frame.rets, frame.rets.rets);
  move_attributes(frame.attrs);

  char signal = 0;
  const bool served = write(outgoing, &signal, 1) == 1 && read(incoming, &signal, 1) == 1;
  if (!served || request->code) {
    XLA_FFI_Error_Create_Args error{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr,
                                    served ? request->error : "the emulated process has ended",
                                    served ? request->code : XLA_FFI_Error_Code_INTERNAL};
    return given->api->XLA_FFI_Error_Create(&error);
  }
  for (int i = 0; i < frame.rets.size; ++i) {
    const XLA_FFI_Buffer& result = buffer(frame.rets.rets, i);
    std::memcpy(buffer(given->rets.rets, i).data, result.data, bytes_of(result));
  }
  return nullptr;
}

}  // namespace

extern "C" bool connect_arena(int arena, int from, int to) {
  incoming = from, outgoing = to;
  return ftruncate(arena, kArenaBytes) == 0 &&
         mmap(request, kArenaBytes, PROT_READ | PROT_WRITE, MAP_SHARED, arena, 0) == request;
}

// What XLA is to call in place of a handler. It takes plain functions, so each needs its own.
extern "C" XLA_FFI_Handler* sender(size_t handler) {
  return []<size_t... I>(std::index_sequence<I...>) {
    return std::array<XLA_FFI_Handler*, sizeof...(I)>{
        [](XLA_FFI_CallFrame* frame) { return send(I, frame); }...};
  }(std::make_index_sequence<kMostHandlers>())
             .at(handler);
}

// Runs calls until the other process ends, with as much of XLA's interface as the kernels use.
extern "C" void serve(XLA_FFI_Handler** handlers) {
  XLA_FFI_Api api{};
  api.XLA_FFI_Error_Create = [](XLA_FFI_Error_Create_Args* error) {
    request->code = error->errc;
    std::strncpy(request->error, error->message, sizeof request->error - 1);
    return reinterpret_cast<XLA_FFI_Error*>(request);
  };
  api.XLA_FFI_ThreadPool_NumThreads = [](XLA_FFI_ThreadPool_NumThreads_Args* pool) {
    *pool->num_threads = 2;
    return static_cast<XLA_FFI_Error*>(nullptr);
  };
  api.XLA_FFI_ThreadPool_Schedule = [](XLA_FFI_ThreadPool_Schedule_Args* job) {
    std::thread(job->task, job->data).detach();
    return static_cast<XLA_FFI_Error*>(nullptr);
  };
  for (char signal; read(incoming, &signal, 1) == 1;) {
    request->frame.api = &api;
    handlers[request->handler](&request->frame);
    if (write(outgoing, &signal, 1) != 1) return;
  }
}
