#include "backend/cuda/device.h"

#include <algorithm>
#include <limits>
#include <thread>

#include "backend/cuda/kernels/step.h"
#include "base/error.h"
#include "base/units.h"

namespace quire {
namespace cuda {
namespace {

using runtime::Status;

constexpr int kLeastCapability = 80;

/// Graphs leave this much free. The driver loads a kernel's code at its first launch, and fails the launch if it
/// cannot.
constexpr std::size_t kCodeBytes = 64 << 20;

/// For a call that is made before there is a device to lose.
void require_at_start(Status status) {
  if (status.code == Status::ok) return;
  const char* cause = status.message;
  if (status.code == Status::no_driver) cause = "there is no NVIDIA driver; install one";
  if (status.code == Status::old_driver) cause = "the NVIDIA driver is too old for this build; update it";
  if (status.code == Status::no_device) cause = "there is no NVIDIA GPU; check CUDA_VISIBLE_DEVICES";
  if (status.code == Status::no_kernel_image) cause = "this build has no code for the GPU; build it on this machine";
  if (status.code == Status::out_of_memory) cause = "the GPU's memory is full; stop what else uses it";
  fail(ErrorKind::bad_setting, "CUDA cannot start: {}, or use --device cpu or vulkan", cause);
}

DeviceFacts facts_of_device(int index) {
  DeviceFacts facts;
  require_at_start(runtime::describe_device(index, facts));
  return facts;
}

}  // namespace

Device::Device(const CudaOptions& options)
    : index_(choose_cuda_device(options.device)),
      most_bytes_(options.most_bytes.value_or(std::numeric_limits<std::size_t>::max())),
      facts_(facts_of_device(index_)),
      watchdog_(facts_.name, options.longest_wait) {
  require_at_start(runtime::use_device(index_));
  steps_ = create_stream();
  copies_ = create_stream();
  drained_ = create_event();
  require_kernels();
}

/// Only a launch tells whether the build has code that this GPU and its driver can run.
void Device::require_kernels() {
  const Memory words = allocate_zeros(sizeof(IndexPair) + sizeof(int));
  edit_tables(steps(), {.words = words.as<int>() + 2}, {words.as<IndexPair>(), 1});
  const Status launched = runtime::take_launch_status();
  drain();
  require_at_start(launched);
  watchdog_.require_alive();
}

void Device::require(Status status) {
  if (status.code != Status::ok) watchdog_.lose(status.message);
  watchdog_.require_alive();
}

void Device::bind() {
  require(runtime::use_device(index_));
}

template <typename Object>
Owned<Object> Device::own(Object* object, void (*destroy)(Object*), std::size_t bytes) {
  meter_.add_object(bytes);
  return {object, [this, destroy, bytes](Object* owned) {
            // A device that hangs may still use the object, and the driver would wait for it.
            if (!watchdog_.is_lost()) destroy(owned);
            meter_.remove_object(bytes);
          }};
}

Owned<StreamObject> Device::create_stream() {
  Stream stream = nullptr;
  require_at_start(runtime::create_stream(stream));
  return own(stream, runtime::destroy);
}

Event Device::create_event(bool is_timed) {
  runtime::Event event = nullptr;
  require(runtime::create_event(is_timed, event));
  return own(event, runtime::destroy);
}

Memory Device::allocate(std::size_t bytes) {
  if (bytes == 0) return {};
  if (bytes > allowed_bytes()) {
    drain();  // The caller's memory is about to be freed.
    fail(ErrorKind::bad_setting, "Quire holds {} on {} and needs {} more, but may take {}; raise --gpu-memory",
         format_size(usage().bytes), facts_.name, format_size(bytes), format_size(most_bytes_));
  }
  void* data = nullptr;
  const Status status = runtime::allocate(bytes, data);
  if (status.code == Status::out_of_memory) {
    drain();
    fail(ErrorKind::bad_setting,
         "{} is out of memory: Quire holds {} there and needs {} more, but {} is free; use --quantize, a smaller "
         "model or a lower --cache-memory",
         facts_.name, format_size(usage().bytes), format_size(bytes), format_size(free_bytes()));
  }
  require(status);
  return {own(data, runtime::release, bytes), bytes};
}

Memory Device::allocate_pinned(std::size_t bytes) {
  if (bytes == 0) return {};
  void* data = nullptr;
  const Status status = runtime::allocate_pinned(bytes, data);
  if (status.code == Status::out_of_memory) {
    drain();
    fail(ErrorKind::bad_setting, "the host cannot pin {} of memory for {}; free some, or use another --device",
         format_size(bytes), facts_.name);
  }
  require(status);
  return {own(data, runtime::release_pinned), bytes};
}

Memory Device::allocate_zeros(std::size_t bytes) {
  Memory memory = allocate(bytes);
  fill(memory.data(), 0, bytes, steps());
  return memory;
}

void Device::upload(void* to, const void* from, std::size_t bytes, Stream stream, Traffic kind) {
  if (bytes > 0) require(runtime::copy_to_device(to, from, bytes, stream));
  count(kind, bytes);
}

void Device::download(void* to, const void* from, std::size_t bytes, Stream stream, Traffic kind) {
  if (bytes > 0) require(runtime::copy_to_host(to, from, bytes, stream));
  count(kind, bytes);
}

void Device::fill(void* to, unsigned char value, std::size_t bytes, Stream stream) {
  if (bytes > 0) require(runtime::fill(to, value, bytes, stream));
}

void Device::record(const Event& event, Stream stream) {
  require(runtime::take_launch_status());
  require(runtime::record(event.get(), stream));
}

void Device::follow(Stream stream, const Event& event) {
  require(runtime::follow(stream, event.get()));
}

bool Device::wait(const Event& event, Duration longest) {
  // The runtime has no wait with a limit. A decode step is over too soon to sleep through; later, a sleep adds 3% at
  // most.
  constexpr Duration kSpin = std::chrono::milliseconds(4);
  constexpr Duration kLongestSleep = std::chrono::milliseconds(1);
  const Duration start = system_clock().elapsed();
  for (;;) {
    watchdog_.require_alive();
    if (const Status status = runtime::query(event.get()); status.code != Status::not_ready) {
      require(status);
      return true;
    }
    const Duration waited = system_clock().elapsed() - start;
    if (waited >= longest) return false;
    if (waited < kSpin) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min(waited / 32, kLongestSleep));
    }
  }
}

void Device::wait(const Event& event) {
  const Duration start = system_clock().elapsed();
  while (!wait(event, std::chrono::milliseconds(100))) watchdog_.require_answer_since(start);
}

Duration Device::elapsed(const Event& from, const Event& to) {
  float milliseconds = 0;
  require(runtime::elapsed(from.get(), to.get(), milliseconds));
  return std::chrono::duration_cast<Duration>(std::chrono::duration<float, std::milli>(milliseconds));
}

Graph Device::capture(const std::function<void()>& launches) {
  if (free_bytes() < kCodeBytes) return {};
  require(runtime::take_launch_status());
  require(runtime::begin_capture(steps()));
  launches();
  const Status launched = runtime::take_launch_status();
  runtime::Graph graph = nullptr;
  const Status ended = runtime::end_capture(steps(), graph);
  require(launched);
  if (ended.code == Status::out_of_memory) return {};
  require(ended);
  return own(graph, runtime::destroy);
}

void Device::launch(const Graph& graph) {
  require(runtime::launch(graph.get(), steps()));
}

void Device::drain() {
  unless_lost([this] {
    bind();
    for (Stream stream : {steps(), copies()}) {
      record(drained_, stream);
      wait(drained_);
    }
  });
}

std::size_t Device::free_bytes() const {
  std::size_t bytes = 0;
  const bool is_known = !watchdog_.is_lost() && runtime::use_device(index_).code == Status::ok &&
                        runtime::free_memory(bytes).code == Status::ok;
  return is_known ? bytes : 0;
}

}  // namespace cuda

std::vector<CudaDevice> list_cuda_devices() {
  int count = 0;
  cuda::require_at_start(cuda::runtime::count_devices(count));
  if (count == 0) cuda::require_at_start({cuda::Status::no_device});
  std::vector<CudaDevice> devices;
  for (int index = 0; index < count; ++index) {
    const cuda::DeviceFacts facts = cuda::facts_of_device(index);
    CudaDevice& device =
        devices.emplace_back(CudaDevice{facts.name, facts.memory_bytes, facts.capability, facts.multiprocessors});
    if (facts.capability < cuda::kLeastCapability) {
      device.lacks = fmt::format("compute capability 8.0 (it has {}.{})", facts.capability / 10, facts.capability % 10);
    }
  }
  return devices;
}

int choose_cuda_device(std::optional<int> wanted) {
  const std::vector<CudaDevice> devices = list_cuda_devices();
  const auto merit = [](const CudaDevice& device) { return std::pair(device.lacks.empty(), device.memory_bytes); };
  const int index = wanted.value_or(static_cast<int>(std::ranges::max_element(devices, {}, merit) - devices.begin()));
  if (index < 0 || index >= std::ssize(devices)) {
    fail(ErrorKind::bad_setting, "there is no device cuda:{}; the last is cuda:{}", index, devices.size() - 1);
  }
  if (const CudaDevice& device = devices[index]; !device.lacks.empty()) {
    fail(ErrorKind::bad_setting, "{} lacks {}; use --device vulkan or --device cpu", device.name, device.lacks);
  }
  return index;
}

}  // namespace quire
