#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/runtime.h"
#include "backend/usage_meter.h"
#include "backend/watchdog.h"

namespace quire::cuda {

/// Owns one of the driver's objects. The device must outlive it, and no work that is still to run may use it.
template <typename Object>
using Owned = std::unique_ptr<Object, std::function<void(Object*)>>;

using Event = Owned<runtime::EventObject>;
using Graph = Owned<runtime::GraphObject>;

/// The device's memory, or the host's pinned memory. It is aligned to 256 bytes, and holds anything at first.
class Memory {
 public:
  Memory() = default;
  Memory(Owned<void> data, std::size_t bytes) : data_(std::move(data)), bytes_(bytes) {}

  std::size_t bytes() const { return bytes_; }
  std::byte* data() const { return as<std::byte>(); }

  template <typename T>
  T* as() const {
    return static_cast<T*>(data_.get());
  }

 private:
  Owned<void> data_;
  std::size_t bytes_ = 0;
};

/// One GPU, with a stream for steps and another for copies. Any thread may use it, after its own `bind`. Calls throw
/// Error(unavailable) once the device is lost, which any error but a lack of memory means.
class Device {
 public:
  /// Throws Error(bad_setting), naming the way out.
  explicit Device(const CudaOptions& options);

  const DeviceFacts& facts() const { return facts_; }
  Watchdog& watchdog() { return watchdog_; }
  Stream steps() const { return steps_.get(); }
  Stream copies() const { return copies_.get(); }

  /// Makes this the calling thread's device.
  void bind();

  /// Both throw Error(bad_setting) if there is too little.
  Memory allocate(std::size_t bytes);
  Memory allocate_pinned(std::size_t bytes);

  /// The zeros are there for all later work on the steps' stream.
  Memory allocate_zeros(std::size_t bytes);

  Event create_event(bool is_timed = false);

  /// The host's side is pinned, and is read or written only when the stream comes to the copy.
  void upload(void* to, const void* from, std::size_t bytes, Stream stream, Traffic kind);
  void download(void* to, const void* from, std::size_t bytes, Stream stream, Traffic kind);
  void fill(void* to, unsigned char value, std::size_t bytes, Stream stream);

  /// Also fails for any launch that this thread has made before it, so no result is waited for without that check.
  void record(const Event& event, Stream stream);

  /// Has a stream's later work wait for the event's latest record. The host does not wait.
  void follow(Stream stream, const Event& event);

  /// Whether the stream came to the event's latest record in that time. One that was never recorded is ready.
  bool wait(const Event& event, Duration longest);
  void wait(const Event& event);
  Duration elapsed(const Event& from, const Event& to);

  /// What `launches` puts on the steps' stream, which does not run. None if there is no memory for it.
  Graph capture(const std::function<void()>& launches);
  void launch(const Graph& graph);

  /// Waits for both streams, unless the device is lost. It comes before anything that they use is destroyed.
  void drain();

  void count(Traffic kind, std::size_t bytes) { meter_.count(kind, bytes); }
  DeviceUsage usage() const { return meter_.read(); }

  /// 0 if the device is lost.
  std::size_t free_bytes() const;

  /// What is left of CudaOptions::most_bytes.
  std::size_t allowed_bytes() const { return most_bytes_ - usage().bytes; }

 private:
  void require(runtime::Status status);
  void require_kernels();

  template <typename Object>
  Owned<Object> own(Object* object, void (*destroy)(Object*), std::size_t bytes = 0);
  Owned<StreamObject> create_stream();

  int index_;
  std::size_t most_bytes_;
  DeviceFacts facts_;
  Watchdog watchdog_;
  UsageMeter meter_;
  Owned<StreamObject> steps_;
  Owned<StreamObject> copies_;
  Event drained_;
};

}  // namespace quire::cuda
