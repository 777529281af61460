// The twin of src/backend/cuda/runtime.cu. Work waits in its stream until the host has asked for an event behind it a
// few times, and then runs on the thread that asks; now and then it runs at once instead. So whatever the host does not
// order by an event happens in the wrong order.

#include "backend/cuda/runtime.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <vector>

#include <unistd.h>

#include "backend/cuda_emulation/address_space.h"
#include "backend/cuda_emulation/block.h"
#include "base/error.h"

namespace quire::cuda {
namespace emulation {
namespace {

using runtime::Status;
using Time = std::chrono::steady_clock::time_point;

struct Work {
  std::function<void()> run;
  std::vector<const void*> pointers;  ///< All that may point to memory that it uses.
};

/// One record of an event.
struct Mark {
  Stream stream = nullptr;
  std::optional<Time> reached;
  int queries_left = 0;
};

}  // namespace
}  // namespace emulation

struct StreamObject {
  int device = 0;
  std::deque<emulation::Work> queue;
  std::optional<std::vector<emulation::Work>> capture;
};

struct runtime::EventObject {
  int device = 0;
  bool is_timed = false;
  std::shared_ptr<emulation::Mark> mark;
};

struct runtime::GraphObject {
  int device = 0;
  std::vector<emulation::Work> work;
};

namespace emulation {
namespace {

Settings settings_of_environment() {
  constexpr auto kFaults =
      std::to_array<std::string_view>({"none", "no_driver", "old_driver", "no_device", "old_gpu", "no_kernel_image",
                                       "lost", "hang", "wrong_mma_lane", "wrong_shuffle_lane", "dropped_barrier"});
  const auto text = [](const char* name, const char* otherwise) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets these.
    return std::string(value != nullptr ? value : otherwise);
  };
  const auto number = [&](const char* name, std::uint64_t otherwise) {
    return std::stoull(text(name, std::to_string(otherwise).c_str()));
  };
  const auto* fault = std::ranges::find(kFaults, text("QUIRE_EMULATED_FAULT", "none"));
  check(fault != kFaults.end(), "QUIRE_EMULATED_FAULT names a fault");
  Settings settings{.fault = static_cast<Fault>(fault - kFaults.begin()),
                    .fault_after = number("QUIRE_EMULATED_FAULT_AFTER", 0),
                    .fault_file = text("QUIRE_EMULATED_FAULT_FILE", ""),
                    .seed = number("QUIRE_EMULATED_SEED", Settings().seed),
                    .devices = static_cast<int>(number("QUIRE_EMULATED_DEVICES", Settings().devices))};
  std::istringstream sizes(text("QUIRE_EMULATED_MEMORY", ""));
  std::string size;
  if (std::getline(sizes, size, ',')) settings.memory_bytes = std::stoull(size);
  while (std::getline(sizes, size, ',')) settings.further_memory_bytes.push_back(std::stoull(size));
  return settings;
}

/// What the runtime keeps for each of the host's threads.
struct HostThread {
  Status launch_status;
  std::optional<int> device;
  bool is_capturing = false;
};

HostThread& this_thread() {
  thread_local HostThread thread;
  return thread;
}

struct Gpus {
  std::mutex mutex;
  Settings settings = settings_of_environment();
  std::mt19937_64 random{settings.seed};
  Counts counts;
  const char* failure = nullptr;
  std::list<std::string> messages;  ///< A status may outlast a reset.
  bool hangs = false;
  std::map<int, AddressSpace> memories;  ///< By device.
  AddressSpace pinned;
  std::list<StreamObject> streams;
  std::list<runtime::EventObject> events;
  std::list<runtime::GraphObject> graphs;

  std::size_t memory_bytes(int device) const {
    const std::vector<std::size_t>& further = settings.further_memory_bytes;
    return device > 0 && device <= std::ssize(further) ? further[device - 1] : settings.memory_bytes;
  }

  /// The calling thread's. The real runtime would quietly take the first.
  int device() {
    if (!this_thread().device) std::ignore = fail("a call from a thread that has not chosen its device");
    return this_thread().device.value_or(0);
  }

  AddressSpace& memory() { return memories[device()]; }

  Status status() const { return failure != nullptr ? Status{Status::failed, failure} : Status{}; }

  /// A real GPU would fail as well, or else give a wrong result only now and then.
  Status fail(std::string why) {
    if (failure == nullptr) failure = messages.emplace_back(std::move(why)).c_str();
    return status();
  }

  Status outside_capture() { return this_thread().is_capturing ? fail("a call that a capture forbids") : status(); }

  Fault fault() const {
    const bool has_started = counts.kernels >= settings.fault_after &&
                             (settings.fault_file.empty() || access(settings.fault_file.c_str(), F_OK) == 0);
    return has_started ? settings.fault : Fault::none;
  }

  void run_next(StreamObject& stream) {
    stream.queue.front().run();
    stream.queue.pop_front();
  }

  bool can_run(const StreamObject& stream) const { return !stream.queue.empty() && failure == nullptr && !hangs; }

  void run_up_to(const Mark& mark) {
    while (!mark.reached && can_run(*mark.stream)) run_next(*mark.stream);
  }

  Status enqueue(Stream stream, Work work) {
    if (stream->device != device()) return fail("work for a stream of another device than the thread's");
    if (stream->capture) {
      stream->capture->push_back(std::move(work));
      return status();
    }
    stream->queue.push_back(std::move(work));
    const Status before = status();
    if (!settings.is_always_late && random() % 64 == 0) {
      while (can_run(*stream)) run_next(*stream);
    }
    return before;
  }

  Status copy(void* to, const AddressSpace& to_space, const void* from, const AddressSpace& from_space,
              std::size_t bytes, Stream stream) {
    if (to_space.find(to, bytes).bytes == 0 || from_space.find(from, bytes).bytes == 0) {
      return fail("a copy that is not between pinned memory and the device's, or that overruns either");
    }
    return enqueue(stream, {[=] { std::memcpy(to, from, bytes); }, {to, from}});
  }

  void release(AddressSpace& space, void* start) {
    const AddressRange range = space.find(start, 1);
    const auto is_inside = [&](const void* pointer) { return range.holds(pointer, 1); };
    for (const StreamObject& stream : streams) {
      for (const Work& work : stream.queue) {
        if (std::ranges::any_of(work.pointers, is_inside))
          std::ignore = fail("memory is freed before work that uses it");
      }
    }
    space.release(start);
  }

  void run_kernel(const std::function<void()>& kernel, const LaunchShape& shape, const AddressSpace& space, Site site) {
    const Fault planted = fault();
    ++counts.kernels;
    hangs = planted == Fault::hang;
    if (hangs) return;
    const std::optional<std::string> broken =
        planted == Fault::lost ? "unspecified launch failure" : run_grid(shape, kernel, space, planted, random);
    if (broken) std::ignore = fail(fmt::format("{}; launched at {}:{}", *broken, site.file, site.line));
  }
};

/// The GPUs, for one call.
class Locked {
 public:
  Gpus* operator->() const { return &instance(); }

 private:
  static Gpus& instance() {
    static Gpus gpus;
    return gpus;
  }

  std::lock_guard<std::mutex> lock_{instance().mutex};
};

template <typename Object>
void erase_object(std::list<Object>& objects, const Object* object) {
  objects.remove_if([&](const Object& other) { return &other == object; });
}

bool is_within_limits(const LaunchShape& shape) {
  const auto [x, y, z] = shape.grid;
  return shape.threads > 0 && shape.threads <= 1024 && shape.threads % kWarpLanes == 0 && std::min({x, y, z}) > 0 &&
         std::max(y, z) <= 65'535 && shape.shared_bytes <= kMostSharedBytes;
}

}  // namespace

void reset(const Settings& settings) {
  const Locked gpu;
  gpu->settings = settings;
  gpu->random.seed(settings.seed);
  gpu->counts = {};
  gpu->failure = nullptr;
  gpu->hangs = false;
  for (StreamObject& stream : gpu->streams) stream = {stream.device};
  this_thread() = {};
}

void plant(Fault fault) {
  Locked()->settings.fault = fault;
}

Counts counts() {
  return Locked()->counts;
}

std::string failure() {
  return Locked()->status().message;
}

void enqueue_kernel(const KernelCall& call, const LaunchShape& shape, Stream stream, Site site) {
  const Locked gpu;
  if (gpu->settings.fault == Fault::no_kernel_image) {
    this_thread().launch_status = {Status::no_kernel_image, "no kernel image is available for execution on the device"};
    return;
  }
  if (!is_within_limits(shape)) {
    this_thread().launch_status =
        gpu->fail(fmt::format("a launch beyond a GPU's limits at {}:{}", site.file, site.line));
    return;
  }
  std::vector<const void*> arguments((call.argument_bytes + sizeof(void*) - 1) / sizeof(void*));
  std::memcpy(static_cast<void*>(arguments.data()), call.arguments, call.argument_bytes);
  const auto run = [=, gpus = gpu.operator->(), &memory = gpu->memory()] {
    gpus->run_kernel([&] { call.call(call.kernel, static_cast<const void*>(arguments.data())); }, shape, memory, site);
  };
  std::ignore = gpu->enqueue(stream, {run, arguments});
}

}  // namespace emulation

namespace runtime {

using emulation::Fault;
using emulation::Locked;

Status count_devices(int& count) {
  const Locked gpu;
  const Fault fault = gpu->settings.fault;
  if (fault == Fault::no_driver) return {Status::no_driver};
  if (fault == Fault::old_driver) return {Status::old_driver};
  if (fault == Fault::no_device) return {Status::no_device};
  count = gpu->settings.devices;
  return {};
}

Status describe_device(int device, DeviceFacts& facts) {
  const Locked gpu;
  // Few multiprocessors keep small the grids that are sized by them.
  facts = {"Emulated GPU", gpu->memory_bytes(device), gpu->settings.fault == Fault::old_gpu ? 75 : 90, 2};
  return {};
}

Status use_device(int device) {
  emulation::this_thread().device = device;
  return Locked()->status();
}

Status free_memory(std::size_t& bytes) {
  const Locked gpu;
  const std::size_t all = gpu->memory_bytes(gpu->device());
  bytes = all - std::min(gpu->memory().bytes(), all);
  return gpu->status();
}

Status allocate(std::size_t bytes, void*& memory) {
  const Locked gpu;
  if (gpu->memory().bytes() + bytes > gpu->memory_bytes(gpu->device())) return {Status::out_of_memory, "out of memory"};
  memory = gpu->memory().allocate(bytes);
  return gpu->outside_capture();
}

Status allocate_pinned(std::size_t bytes, void*& memory) {
  const Locked gpu;
  memory = gpu->pinned.allocate(bytes);
  return gpu->outside_capture();
}

Status create_stream(Stream& stream) {
  const Locked gpu;
  stream = &gpu->streams.emplace_back(StreamObject{gpu->device()});
  return gpu->status();
}

Status create_event(bool is_timed, Event& event) {
  const Locked gpu;
  event = &gpu->events.emplace_back(EventObject{gpu->device(), is_timed});
  return gpu->status();
}

void release(void* memory) {
  const Locked gpu;
  const auto owner =
      std::ranges::find_if(gpu->memories, [&](const auto& one) { return one.second.find(memory, 1).bytes > 0; });
  check(owner != gpu->memories.end(), "only what was allocated is released, once");
  gpu->release(owner->second, memory);
}

void release_pinned(void* memory) {
  const Locked gpu;
  gpu->release(gpu->pinned, memory);
}

void destroy(Stream stream) {
  emulation::erase_object(Locked()->streams, stream);
}

void destroy(Event event) {
  emulation::erase_object(Locked()->events, event);
}

void destroy(Graph graph) {
  emulation::erase_object(Locked()->graphs, graph);
}

Status copy_to_device(void* to, const void* from, std::size_t bytes, Stream stream) {
  const Locked gpu;
  return gpu->copy(to, gpu->memory(), from, gpu->pinned, bytes, stream);
}

Status copy_to_host(void* to, const void* from, std::size_t bytes, Stream stream) {
  const Locked gpu;
  return gpu->copy(to, gpu->pinned, from, gpu->memory(), bytes, stream);
}

Status fill(void* to, unsigned char value, std::size_t bytes, Stream stream) {
  const Locked gpu;
  if (gpu->memory().find(to, bytes).bytes == 0) return gpu->fail("a fill outside the device's memory");
  return gpu->enqueue(stream, {[=] { std::memset(to, value, bytes); }, {to}});
}

Status take_launch_status() {
  return std::exchange(emulation::this_thread().launch_status, {});
}

Status record(Event event, Stream stream) {
  const Locked gpu;
  if (stream->capture) return gpu->fail("an event is recorded in a capture, where it cannot be waited for or timed");
  if (event->device != stream->device) return gpu->fail("an event is recorded on another device than its own");
  event->mark = std::make_shared<emulation::Mark>(emulation::Mark{stream, {}, static_cast<int>(gpu->random() % 3)});
  return gpu->enqueue(stream, {[mark = event->mark] { mark->reached = std::chrono::steady_clock::now(); }});
}

Status follow(Stream stream, Event event) {
  const Locked gpu;
  if (stream->capture) return gpu->fail("a capture waits for an event outside it");
  if (!event->mark) return gpu->status();
  return gpu->enqueue(stream, {[gpus = gpu.operator->(), mark = event->mark] { gpus->run_up_to(*mark); }});
}

Status query(Event event) {
  const Locked gpu;
  const std::shared_ptr<emulation::Mark> mark = event->mark;
  if (mark && mark->queries_left-- <= 0) gpu->run_up_to(*mark);
  const Status status = gpu->outside_capture();
  return status.code == Status::ok && mark && !mark->reached ? Status{Status::not_ready} : status;
}

Status elapsed(Event from, Event to, float& milliseconds) {
  const Locked gpu;
  if (!from->is_timed || !to->is_timed || !from->mark || !to->mark) return gpu->fail("events that were not timed");
  const std::optional<emulation::Time> start = from->mark->reached;
  const std::optional<emulation::Time> stop = to->mark->reached;
  if (!start || !stop) return {Status::not_ready, "device not ready"};
  milliseconds = std::chrono::duration<float, std::milli>(*stop - *start).count();
  return gpu->status();
}

Status begin_capture(Stream stream) {
  const Locked gpu;
  const Status status = gpu->outside_capture();
  stream->capture.emplace();
  emulation::this_thread().is_capturing = true;
  return status;
}

Status end_capture(Stream stream, Graph& graph) {
  const Locked gpu;
  if (!stream->capture || !std::exchange(emulation::this_thread().is_capturing, false)) {
    return gpu->fail("a capture is ended by a thread that did not begin it");
  }
  graph = &gpu->graphs.emplace_back(GraphObject{stream->device, std::move(*stream->capture)});
  stream->capture.reset();
  ++gpu->counts.captures;
  return gpu->status();
}

Status launch(Graph graph, Stream stream) {
  const Locked gpu;
  const Status status = gpu->outside_capture();
  if (graph->device != stream->device) return gpu->fail("a graph is launched on another device than its own");
  ++gpu->counts.graph_launches;
  for (const emulation::Work& work : graph->work) std::ignore = gpu->enqueue(stream, work);
  return status;
}

}  // namespace runtime
}  // namespace quire::cuda
