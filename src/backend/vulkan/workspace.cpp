#include "backend/vulkan/workspace.h"

#include <algorithm>

namespace quire::vulkan {

Workspace::Workspace(Device& device, const Program& program, const Capacity& capacity)
    : device_(device), program_(program), capacity_(capacity), arena_(device) {
  for (int id = 0; id < std::ssize(program.buffers); ++id) {
    const bool is_pixels = program.encoder && program.encoder->pixels == BufferId(id);
    const std::size_t rows = is_pixels ? 0 : most_rows(BufferId(id));
    buffers_.push_back({.bytes = sizeof(float) * rows * padded_width(program.buffers[id].width)});
  }
  if (!program.encoder) return;
  patch_layout_ = KvLayout::plan({&program.encoder->attention, 1}, 16, {});
  patch_pages_ = pages_before(TokenIndex(capacity.tile_tokens * program.encoder->token_patches));
}

int Workspace::most_rows(BufferId buffer) const {
  return capacity_.most_rows(program_, program_.buffers[buffer.value()]);
}

void Workspace::reserve(Scratch kind, std::size_t floats) {
  std::size_t& bytes = scratch_[static_cast<int>(kind)].bytes;
  bytes = std::max(bytes, floats * sizeof(float));
}

std::size_t Workspace::bytes() const {
  std::size_t total = patch_pages_ * patch_layout_.block_bytes;
  for (const Region& buffer : buffers_) total += buffer.bytes;
  for (const Region& kind : scratch_) total += kind.bytes;
  return total;
}

void Workspace::allocate(Weights& weights) {
  for (Region& buffer : buffers_) buffer = arena_.allocate(buffer.bytes);
  for (Region& kind : scratch_) kind = arena_.allocate(kind.bytes);
  if (patch_pages_ == 0) return;
  const BlockPool& patches = patches_.emplace(device_, patch_pages_, patch_layout_.block_bytes);
  std::vector<VkDeviceAddress> pages(patch_pages_);
  for (int page = 0; page < patch_pages_; ++page) pages[page] = patches.block(BlockId(page)).address;
  patch_blocks_ = weights.keep(pages).address;
}

}  // namespace quire::vulkan
