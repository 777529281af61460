#pragma once

#include <cstddef>
#include <string>

// All that the host's code asks of CUDA's runtime. runtime.cu passes each call on, and tests link an emulation in its
// place. No call throws. Only Device uses this header's functions; see the runtime's manual for their rules.

namespace quire::cuda {

/// The most that a block may have on every GPU from compute capability 8.0 on.
inline constexpr std::size_t kMostSharedBytes = 99 << 10;

using Stream = struct StreamObject*;

struct DeviceFacts {
  std::string name;
  std::size_t memory_bytes = 0;
  int capability = 0;  ///< 90 for 9.0.
  int multiprocessors = 0;
};

namespace runtime {

using Event = struct EventObject*;
using Graph = struct GraphObject*;

struct [[nodiscard]] Status {
  enum Code { ok, not_ready, no_driver, old_driver, no_device, no_kernel_image, out_of_memory, failed };

  Code code = ok;
  const char* message = "";  ///< Lasts as long as the process.
};

Status count_devices(int& count);
Status describe_device(int device, DeviceFacts& facts);

/// For the calling thread.
Status use_device(int device);

Status free_memory(std::size_t& bytes);

/// Both align to 256 bytes. Pinned memory is the host's.
Status allocate(std::size_t bytes, void*& memory);
Status allocate_pinned(std::size_t bytes, void*& memory);

/// Nothing but events orders the work of two streams.
Status create_stream(Stream& stream);
Status create_event(bool is_timed, Event& event);

/// No work that is still to run may use what these are given, but for a graph.
void release(void* memory);
void release_pinned(void* memory);
void destroy(Stream stream);
void destroy(Event event);
void destroy(Graph graph);

/// The host's side of a copy is pinned, and is read or written when the stream comes to it.
Status copy_to_device(void* to, const void* from, std::size_t bytes, Stream stream);
Status copy_to_host(void* to, const void* from, std::size_t bytes, Stream stream);
Status fill(void* to, unsigned char value, std::size_t bytes, Stream stream);

/// The error of any launch that this thread has made since it last asked.
Status take_launch_status();

Status record(Event event, Stream stream);

/// The stream's later work waits for the event's latest record, as of this call.
Status follow(Stream stream, Event event);

/// `not_ready` until the stream has come to the event's latest record.
Status query(Event event);
Status elapsed(Event from, Event to, float& milliseconds);

/// Between these, the stream's work goes into a graph and does not run, and this thread may not allocate or query.
Status begin_capture(Stream stream);
Status end_capture(Stream stream, Graph& graph);
Status launch(Graph graph, Stream stream);

}  // namespace runtime
}  // namespace quire::cuda
