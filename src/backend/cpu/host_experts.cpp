#include "backend/cpu/host_experts.h"

#include "backend/cpu/expert_products.h"
#include "base/error.h"

namespace quire::cpu {

struct HostExperts::Parts {
  Parts(ThreadPool& threads, const HostWeightLimits& limits)
      : weights(threads, limits),
        products(*supported_kernels().front(), threads, weights),
        experts(threads, weights, products) {}

  /// Runs work that may read the files, and has the counts follow, whatever comes of it.
  template <typename Work>
  void as_step(const Work& work) {
    try {
      work();
    } catch (const Error&) {
      weights.end_step();
      throw;
    }
    weights.end_step();
  }

  HostWeights weights;
  Products products;
  ExpertProducts experts;
};

HostExperts::HostExperts(ThreadPool& threads, const HostWeightLimits& limits)
    : parts_(std::make_unique<Parts>(threads, limits)) {}

HostExperts::~HostExperts() = default;

MatrixId HostExperts::add_matrix(const MatrixSource& source) {
  return parts_->weights.add_matrix(source);
}

VectorId HostExperts::add_vector(const std::vector<float>& values) {
  return parts_->weights.add_vector(values);
}

void HostExperts::prepare(std::span<const op::Experts> layers) {
  parts_->weights.prepare({.operations = {layers.begin(), layers.end()}});
}

void HostExperts::run(const op::Experts& layer, std::span<const Visits> visits, std::span<const int> sources,
                      const Rows& in, const Rows& results) {
  parts_->as_step([&] { parts_->experts.run(layer, visits, sources, in, results); });
}

const PackedMatrix& HostExperts::shape(MatrixId matrix) const {
  return parts_->weights.matrix(matrix);
}

void HostExperts::copy_panels(std::span<const MatrixId> matrices, std::byte* to) {
  parts_->as_step([&] { parts_->weights.copy_panels(matrices, to); });
}

bool HostExperts::load_more() {
  return parts_->weights.load_more();
}

WeightUsage HostExperts::usage() const {
  return parts_->weights.usage();
}

}  // namespace quire::cpu
