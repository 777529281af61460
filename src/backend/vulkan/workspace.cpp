#include "backend/vulkan/workspace.h"

#include <numeric>

namespace quire::vulkan {

Workspace::Workspace(Device& device, Staging& staging, const WorkspacePlan& plan) : arena_(device) {
  for (const std::size_t bytes : plan.buffer_bytes) buffers_.push_back(arena_.allocate(bytes));
  for (int kind = 0; kind < kScratchKinds; ++kind) scratch_[kind] = arena_.allocate(plan.scratch_bytes[kind]);
  if (plan.patches.blocks == 0) return;
  // A word that holds its own number is both the table's entry for that page, and the page's list of one block.
  std::vector<std::int32_t> words(plan.patches.words);
  std::iota(words.begin(), words.end(), 0);
  staging.upload({&patches_.emplace(device, staging, plan.patches).words(), 1}, words.data());
}

}  // namespace quire::vulkan
