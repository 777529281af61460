// What a backend will take of its device's memory. The program is compiled as `prepare` would, and nothing allocated.

#include "backend/cuda/compiler.h"
#include "backend/cuda/expert_layout.h"
#include "backend/cuda/sampler.h"

namespace quire {

std::size_t cuda_matrix_bytes(const PackedMatrix& shape, bool has_bias) {
  return cuda::Matrix(shape, has_bias).bytes;
}

std::size_t cuda_vector_bytes(std::size_t values) {
  return cuda::Weights::vector_bytes(values);
}

std::size_t cuda_step_bytes(const CudaDevice& device, const CudaOptions& options, const WeightCatalog& catalog,
                            const Program& program, const KvLayout& layout, const Capacity& capacity) {
  using namespace cuda;
  const DeviceFacts facts{device.name, device.memory_bytes, device.capability, device.multiprocessors};
  Weights weights(catalog);
  for (MatrixId id(0); options.expert_bytes && id.value() < catalog.matrix_count(); id = id + 1) {
    if (catalog.matrix(id).is_expert) weights.matrix(id).on_host = id;
  }
  const PagedPool pool(layout, capacity);
  Workspace workspace(program, capacity);
  const CompiledProgram compiled(CompileContext{program, capacity, facts, options.numerics, weights, pool, workspace});
  const int vocabulary = program.buffers[program.logits.value()].width;
  return weights.bytes() + workspace.bytes() + StepInputs::device_bytes(program, capacity, pool.tables()) +
         Sampler::device_bytes(vocabulary, capacity) + sizeof(int) * pool.tables().words +
         ExpertLayout(program, capacity, weights).device_bytes();
}

}  // namespace quire
