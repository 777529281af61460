#include "engine/setup/host_share.h"

#include <algorithm>

namespace quire {

HostDemand HostDemand::of_cpu(const WeightSizes& sizes) {
  const std::size_t read = std::min(sizes.token_dense, sizes.dense);
  return {read, sizes.experts, sizes.dense - read, sizes.token_experts,
          sizes.unstreamable_dense + sizes.unstreamable_experts};
}

HostDemand HostDemand::of_gpu(const WeightSizes& sizes, double share) {
  const std::size_t copies = share_of(sizes.experts, share);
  return {0, sizes.experts - copies, copies, share_of(sizes.token_experts, 1 - share), sizes.unstreamable_experts};
}

void share_host_memory(std::size_t bytes, std::span<const HostDemand> demands, std::span<Placement::Part> parts) {
  // Every part gets the same share of its demand of one kind.
  const auto grant = [&](std::size_t HostDemand::* kind) {
    std::size_t wanted = 0;
    for (const HostDemand& demand : demands) wanted += demand.*kind;
    const std::size_t granted = std::min(wanted, bytes);
    bytes -= granted;
    return ratio_of(granted, wanted);
  };
  const double of_dense = grant(&HostDemand::dense);
  const double of_experts = grant(&HostDemand::experts);
  const double of_rest = grant(&HostDemand::rest);

  for (std::size_t at = 0; at < parts.size(); ++at) {
    const HostDemand& demand = demands[at];
    Placement::Part& part = parts[at];
    const std::size_t dense = share_of(demand.dense, of_dense);
    const std::size_t experts = share_of(demand.experts, of_experts);
    part.host_bytes = dense + experts + share_of(demand.rest, of_rest);
    // Something is left only if all is granted. It is for a backend's alignment.
    part.most_host_weight_bytes = part.host_bytes + bytes;
    part.unstreamable_bytes = demand.unstreamable;
    part.weights.host = part.is_on_gpu() ? experts : part.host_bytes;
    part.weights.file = (part.is_on_gpu() ? demand.experts : demand.bytes()) - part.weights.host;
    part.token_reads.host = dense + share_of(demand.token_experts, of_experts);
    part.token_reads.file = demand.dense + demand.token_experts - part.token_reads.host;
  }
}

}  // namespace quire
