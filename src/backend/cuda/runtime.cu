#include <cuda_runtime.h>

#include "backend/cuda/runtime.h"

namespace quire::cuda::runtime {
namespace {

cudaStream_t native(Stream stream) {
  return reinterpret_cast<cudaStream_t>(stream);
}

cudaEvent_t native(Event event) {
  return reinterpret_cast<cudaEvent_t>(event);
}

cudaGraphExec_t native(Graph graph) {
  return reinterpret_cast<cudaGraphExec_t>(graph);
}

bool has_driver() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess && version > 0;
}

Status::Code code_of(cudaError_t error) {
  switch (error) {
    case cudaErrorNotReady:
      return Status::not_ready;
    case cudaErrorStubLibrary:
      return Status::no_driver;
    case cudaErrorInsufficientDriver:
      return has_driver() ? Status::old_driver : Status::no_driver;
    case cudaErrorUnsupportedPtxVersion:
      return Status::old_driver;
    case cudaErrorNoDevice:
      return Status::no_device;
    case cudaErrorNoKernelImageForDevice:
      return Status::no_kernel_image;
    case cudaErrorMemoryAllocation:
      return Status::out_of_memory;
    default:
      return Status::failed;
  }
}

Status status_of(cudaError_t error) {
  if (error == cudaSuccess) return {};
  // The runtime also keeps the error for this thread, where it would later pass for a launch's.
  if (error != cudaErrorNotReady) cudaGetLastError();
  return {code_of(error), cudaGetErrorString(error)};
}

}  // namespace

Status count_devices(int& count) {
  return status_of(cudaGetDeviceCount(&count));
}

Status describe_device(int device, DeviceFacts& facts) {
  cudaDeviceProp properties{};
  const Status status = status_of(cudaGetDeviceProperties(&properties, device));
  facts = {properties.name, properties.totalGlobalMem, properties.major * 10 + properties.minor,
           properties.multiProcessorCount};
  return status;
}

Status use_device(int device) {
  return status_of(cudaSetDevice(device));
}

Status free_memory(std::size_t& bytes) {
  std::size_t total = 0;
  return status_of(cudaMemGetInfo(&bytes, &total));
}

Status allocate(std::size_t bytes, void*& memory) {
  return status_of(cudaMalloc(&memory, bytes));
}

Status allocate_pinned(std::size_t bytes, void*& memory) {
  return status_of(cudaMallocHost(&memory, bytes));
}

Status create_stream(Stream& stream) {
  cudaStream_t created = nullptr;
  const Status status = status_of(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
  stream = reinterpret_cast<Stream>(created);
  return status;
}

Status create_event(bool is_timed, Event& event) {
  cudaEvent_t created = nullptr;
  const Status status =
      status_of(cudaEventCreateWithFlags(&created, is_timed ? cudaEventDefault : cudaEventDisableTiming));
  event = reinterpret_cast<Event>(created);
  return status;
}

void release(void* memory) {
  cudaFree(memory);
}

void release_pinned(void* memory) {
  cudaFreeHost(memory);
}

void destroy(Stream stream) {
  cudaStreamDestroy(native(stream));
}

void destroy(Event event) {
  cudaEventDestroy(native(event));
}

void destroy(Graph graph) {
  cudaGraphExecDestroy(native(graph));
}

Status copy_to_device(void* to, const void* from, std::size_t bytes, Stream stream) {
  return status_of(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, native(stream)));
}

Status copy_to_host(void* to, const void* from, std::size_t bytes, Stream stream) {
  return status_of(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, native(stream)));
}

Status fill(void* to, unsigned char value, std::size_t bytes, Stream stream) {
  return status_of(cudaMemsetAsync(to, value, bytes, native(stream)));
}

Status take_launch_status() {
  const cudaError_t error = cudaGetLastError();
  return error == cudaErrorNotReady ? Status{} : status_of(error);
}

Status record(Event event, Stream stream) {
  return status_of(cudaEventRecord(native(event), native(stream)));
}

Status follow(Stream stream, Event event) {
  return status_of(cudaStreamWaitEvent(native(stream), native(event), 0));
}

Status query(Event event) {
  return status_of(cudaEventQuery(native(event)));
}

Status elapsed(Event from, Event to, float& milliseconds) {
  return status_of(cudaEventElapsedTime(&milliseconds, native(from), native(to)));
}

Status begin_capture(Stream stream) {
  // Other threads go on copying to and from tiers meanwhile.
  return status_of(cudaStreamBeginCapture(native(stream), cudaStreamCaptureModeThreadLocal));
}

Status end_capture(Stream stream, Graph& graph) {
  cudaGraph_t captured = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaError_t error = cudaStreamEndCapture(native(stream), &captured);
  if (error == cudaSuccess) error = cudaGraphInstantiate(&executable, captured, 0);
  if (captured != nullptr) cudaGraphDestroy(captured);
  graph = reinterpret_cast<Graph>(executable);
  return status_of(error);
}

Status launch(Graph graph, Stream stream) {
  return status_of(cudaGraphLaunch(native(graph), native(stream)));
}

}  // namespace quire::cuda::runtime
