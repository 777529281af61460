#include "engine/setup/model_stages.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "backend/cuda/cuda_backend.h"
#include "backend/vulkan/vulkan_backend.h"
#include "executor/operands.h"

namespace quire {
namespace {

std::size_t matrix_bytes_on(DeviceChoice::Kind device, const WeightCatalog& catalog, MatrixId id) {
  if (device == DeviceChoice::Kind::cpu) return catalog.bytes(id);
  const auto bytes = device == DeviceChoice::Kind::cuda ? cuda_matrix_bytes : vulkan_matrix_bytes;
  return bytes(catalog.shape(id), catalog.matrix(id).has_bias);
}

std::size_t vector_bytes_on(DeviceChoice::Kind device, std::size_t floats) {
  if (device == DeviceChoice::Kind::cpu) return sizeof(float) * floats;
  return device == DeviceChoice::Kind::cuda ? cuda_vector_bytes(floats) : vulkan_vector_bytes(floats);
}

/// `bytes` has the size of each of the stage's matrices, by its own ids.
WeightSizes weigh_matrices(const Program& stage, std::span<const std::size_t> bytes) {
  WeightSizes sizes{.dense = std::reduce(bytes.begin(), bytes.end())};
  const auto weigh = [&](Operation operation) {
    if (const auto* layer = std::get_if<op::Experts>(&operation)) {
      std::size_t all = 0;
      for (const op::Experts::Expert& expert : layer->experts) {
        const std::size_t one = bytes[expert.gate.value()] + bytes[expert.down.value()] +
                                (expert.up == expert.gate ? 0 : bytes[expert.up.value()]);
        sizes.largest_expert = std::max(sizes.largest_expert, one);
        all += one;
      }
      sizes.dense -= all;
      sizes.experts += all;
      sizes.token_experts += all / layer->experts.size() * layer->routing.chosen;
    } else if (!std::holds_alternative<op::Embed>(operation)) {
      for (const MatrixId* id : operands_of(operation).matrices) sizes.token_dense += bytes[id->value()];
    }
  };
  std::ranges::for_each(stage.draft, weigh);
  sizes.token_dense = sizes.token_experts = 0;  // A token is decoded without the draft.
  std::ranges::for_each(stage.operations, weigh);
  return sizes;
}

bool any_float_expert(const ModelShape& model) {
  const auto is_float_form = [](PackedForm form) { return !is_coded(form.format); };
  const auto has_floats = [&](const op::Experts::Expert& expert) {
    return std::ranges::any_of(std::array{expert.gate, expert.up, expert.down}, [&](MatrixId id) {
      return std::ranges::any_of(model.weights.matrix(id).forms, is_float_form);
    });
  };
  return std::ranges::any_of(model.program.operations, [&](const Operation& operation) {
    const auto* layer = std::get_if<op::Experts>(&operation);
    return layer != nullptr && std::ranges::any_of(layer->experts, has_floats);
  });
}

}  // namespace

ModelStages::Weights::Weights(std::span<const ProgramPart> stages, const WeightCatalog& catalog,
                              DeviceChoice::Kind device) {
  std::map<MatrixId, Tied> users;
  for (const ProgramPart& stage : stages) {
    std::vector<std::size_t> bytes;
    for (const MatrixId id : stage.matrices) {
      Tied& matrix = users[id];
      matrix.bytes = bytes.emplace_back(matrix_bytes_on(device, catalog, id));
      matrix.stages.push_back(static_cast<int>(stages_.size()));
    }
    WeightSizes& sizes = stages_.emplace_back(weigh_matrices(stage.program, bytes));
    for (const MatrixId id : stage.matrices) {
      if (catalog.is_streamable(id) || users[id].stages.size() > 1) continue;
      (catalog.matrix(id).is_expert ? sizes.unstreamable_experts : sizes.unstreamable_dense) += catalog.bytes(id);
    }
    for (const VectorId id : stage.vectors) sizes.dense += vector_bytes_on(device, catalog.vector(id).size());
  }
  for (auto& [id, matrix] : users) {
    if (matrix.stages.size() > 1) tied_.push_back(std::move(matrix));
  }
}

WeightSizes ModelStages::Weights::of(StageRange stages) const {
  WeightSizes sum;
  for (const WeightSizes& stage : std::span(stages_).subspan(stages.first, stages.end - stages.first)) {
    sum.dense += stage.dense;
    sum.experts += stage.experts;
    sum.largest_expert = std::max(sum.largest_expert, stage.largest_expert);
    sum.token_dense += stage.token_dense;
    sum.token_experts += stage.token_experts;
    sum.unstreamable_dense += stage.unstreamable_dense;
    sum.unstreamable_experts += stage.unstreamable_experts;
  }
  for (const Tied& matrix : tied_) {
    const auto uses =
        std::ranges::count_if(matrix.stages, [&](int at) { return at >= stages.first && at < stages.end; });
    if (uses > 1) sum.dense -= (uses - 1) * matrix.bytes;
  }
  return sum;
}

ModelStages::ModelStages(const ModelShape& model, DeviceChoice::Kind device) : finest_(model.layout) {
  const bool is_gpu = device != DeviceChoice::Kind::cpu;
  if (is_gpu) cuts_ = allowed_cuts(model.program);
  const std::vector<ProgramPart> stages = split_program(model.program, cuts_);
  on_host_ = {stages, model.weights, DeviceChoice::Kind::cpu};
  if (!is_gpu) return;
  on_device_ = {stages, model.weights, device};
  finest_ = split_layout(model.program, model.layout, cuts_);
  has_float_experts_ = any_float_expert(model);
}

KvLayout ModelStages::layout(std::span<const StageRange> parts) const {
  const auto part_of = [&](int stage) {
    return static_cast<int>(std::ranges::upper_bound(parts, stage, {}, &StageRange::end) - parts.begin());
  };
  LayerDevices owners{static_cast<int>(parts.size())};
  for (const LayerPlace& layer : finest_.layers) {
    owners.layers.push_back(part_of(finest_.block_devices[layer.group][layer.block]));
  }
  for (const RecurrentPlace& state : finest_.recurrent) {
    owners.recurrent.push_back(part_of(finest_.block_devices.back()[state.first_block]));
  }
  return finest_.spread_over(owners);
}

}  // namespace quire
