#include "backend/cuda/hybrid_experts.h"

#include <algorithm>

#include "backend/cuda/kernels/experts.h"
#include "base/error.h"

namespace quire::cuda {
namespace {

/// Only the program tells which vectors are orders of columns, so these come back from the device.
std::vector<op::Experts> prepare_host(const ExpertLayout& layout, const Weights& weights, Staging& staging,
                                      cpu::HostExperts& host) {
  const auto hand_over = [&](std::optional<VectorId>& order) {
    if (!order) return;
    const std::span<const float> on_device = weights.vector(*order);
    std::vector<float> columns(on_device.size());
    staging.download(
        std::array{std::as_writable_bytes(std::span(const_cast<float*>(on_device.data()), columns.size()))},
        columns.data());
    order = host.add_vector(columns);
  };
  std::vector<op::Experts> layers;
  for (const ExpertLayout::Layer& layer : layout.layers) {
    for (op::Experts::Expert& expert : layers.emplace_back(*layer.operation).experts) {
      for (MatrixId* id : {&expert.gate, &expert.up, &expert.down}) *id = weights.matrix(*id).on_host.value();
      hand_over(expert.in_order);
      hand_over(expert.inner_order);
    }
  }
  host.prepare(layers);
  return layers;
}

}  // namespace

HybridExperts::HybridExperts(Device& device, Staging& staging, Weights& weights, cpu::HostExperts& host,
                             ExpertLayout layout, const CudaOptions& options)
    : device_(device),
      host_(host),
      layout_(std::move(layout)),
      host_layers_(prepare_host(layout_, weights, staging, host)),
      chosen_(device.allocate_pinned(sizeof(int) * layout_.most_visits)),
      inputs_(device.allocate_pinned(layout_.most_input_bytes)),
      results_(device.allocate_pinned(layout_.most_result_bytes)),
      sent_results_(device.allocate(layout_.most_result_bytes)),
      routed_(device.create_event()),
      slots_(device, weights, host, layout_, options.expert_bytes.value_or(0)) {
  while (slots_.bytes() <= options.host.load_at_once_bytes && slots_.move_up()) {
  }
  sent_at_start_ = slots_.sent_bytes();
}

void HybridExperts::run(const op::Experts& operation, const Routed& routed) {
  const auto found = std::ranges::find(layout_.layers, &operation, &ExpertLayout::Layer::operation);
  check(found != layout_.layers.end(), "only the experts of the text's layers are kept by the host");
  const int layer = static_cast<int>(found - layout_.layers.begin());
  const std::span<const int> chosen(chosen_.as<int>(), routed.results.count);

  // The GPU goes on with its own experts while the host learns which are left.
  Stream stream = device_.steps();
  device_.download(chosen_.data(), routed.experts, chosen.size_bytes(), stream, Traffic::step_readback);
  device_.download(inputs_.data(), routed.in.data, sizeof(float) * routed.in.count * routed.in.stride, stream,
                   Traffic::step_readback);
  device_.record(routed_, stream);
  if (slots_.filled_bytes() > 0) routed.multiply(slots_.places(layer));
  device_.wait(routed_);

  share_out(layer, chosen);
  for (std::span<const int> rest = streamed_; !rest.empty();) {
    const std::span<const int> load = rest.first(std::min<std::size_t>(rest.size(), layout_.load_experts));
    routed.multiply(slots_.stream(layer, load));
    rest = rest.subspan(load.size());
  }
  if (!on_cpu_.empty()) run_on_cpu(layer, chosen, routed);
}

void HybridExperts::share_out(int layer, std::span<const int> chosen) {
  tokens_.assign(layout_.layers[layer].experts(), 0);
  for (const int expert : chosen) {
    // A faulty GPU must not make the host write out of bounds, least of all in the check that is to find it out.
    if (expert < 0 || expert >= std::ssize(tokens_)) device_.watchdog().lose("it chose an expert that does not exist");
    ++tokens_[expert];
  }
  streamed_.clear();
  on_cpu_.clear();
  for (int expert = 0, rows = 0; expert < std::ssize(tokens_); ++expert) {
    const int tokens = tokens_[expert];
    if (tokens == 0) continue;
    if (slots_.use(layer, expert, tokens)) {
      ++found_in_slots_;
    } else if (tokens >= kLeastStreamedTokens) {
      streamed_.push_back(expert);
      const bool is_in_memory = host_.shape(host_layers_[layer].experts[expert].up).data != nullptr;
      ++(is_in_memory ? streamed_from_memory_ : streamed_from_files_);
    } else {
      on_cpu_.push_back({expert, rows, tokens});
      rows += tokens;
    }
  }
}

/// The pinned rows are free: the wait for this layer's routing came after the last upload of them.
void HybridExperts::run_on_cpu(int layer, std::span<const int> chosen, const Routed& routed) {
  const op::Experts& operation = host_layers_[layer];
  const int rows = on_cpu_.back().first + on_cpu_.back().count;
  next_rows_.assign(tokens_.size(), -1);
  for (const cpu::HostExperts::Visits& visits : on_cpu_) next_rows_[visits.expert] = visits.first;
  sources_.resize(rows);
  for (int visit = 0; visit < std::ssize(chosen); ++visit) {
    int& row = next_rows_[chosen[visit]];
    if (row < 0) continue;
    results_.as<int>()[row] = visit;
    sources_[row++] = visit / operation.routing.chosen;
  }

  const auto rows_in = [&](const Memory& memory) {
    return Rows{reinterpret_cast<float*>(memory.data() + result_rows_at(rows)), rows, routed.results.width,
                routed.results.stride};
  };
  const auto for_cpu = [](float* data, const Rows& shape) {
    return cpu::Rows{data, shape.count, shape.width, static_cast<std::size_t>(shape.stride)};
  };
  const Rows made = rows_in(results_);
  host_.run(operation, on_cpu_, sources_, for_cpu(inputs_.as<float>(), routed.in), for_cpu(made.data, made));
  device_.upload(sent_results_.data(), results_.data(), result_rows_at(rows) + sizeof(float) * rows * made.stride,
                 device_.steps(), Traffic::step_upload);
  launch_scatter_results(device_.steps(), {sent_results_.as<int>(), rows_in(sent_results_), routed.results});
}

WeightUsage HybridExperts::usage() const {
  const std::size_t filled = slots_.filled_bytes();
  WeightUsage usage{.gpu_bytes = filled,
                    .loading_bytes = slots_.bytes() - filled,
                    .upload_bytes = slots_.sent_bytes() - sent_at_start_,
                    .gpu_experts = found_in_slots_,
                    .host_experts = streamed_from_memory_,
                    .file_experts = streamed_from_files_};
  return usage += host_.usage();
}

}  // namespace quire::cuda
