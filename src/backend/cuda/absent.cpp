// Takes the place of the whole backend in a build without CUDA.

#include "backend/cuda/cuda_backend.h"
#include "base/error.h"

namespace quire {
namespace {

[[noreturn]] void fail_without_cuda() {
  fail(ErrorKind::bad_setting,
       "this build of Quire has no CUDA; install nvcc and run `make build CUDA=1`, or use --device cpu or vulkan");
}

}  // namespace

std::vector<CudaDevice> list_cuda_devices() {
  fail_without_cuda();
}

int choose_cuda_device(std::optional<int> /*wanted*/) {
  fail_without_cuda();
}

std::unique_ptr<Backend> make_cuda_backend(ThreadPool& /*threads*/, const CudaOptions& /*options*/) {
  fail_without_cuda();
}

std::size_t cuda_matrix_bytes(const PackedMatrix& /*shape*/, bool /*has_bias*/) {
  fail_without_cuda();
}

std::size_t cuda_vector_bytes(std::size_t /*values*/) {
  fail_without_cuda();
}

std::size_t cuda_step_bytes(const CudaDevice& /*device*/, const CudaOptions& /*options*/,
                            const WeightCatalog& /*catalog*/, const Program& /*program*/, const KvLayout& /*layout*/,
                            const Capacity& /*capacity*/) {
  fail_without_cuda();
}

double measure_cuda_bandwidth(const CudaOptions& /*options*/) {
  fail_without_cuda();
}

}  // namespace quire
