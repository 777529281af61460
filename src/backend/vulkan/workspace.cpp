#include "backend/vulkan/workspace.h"

#include <algorithm>
#include <numeric>

namespace quire::vulkan {

Workspace::Workspace(Device& device, const Program& program, const Capacity& capacity)
    : device_(device), program_(program), capacity_(capacity), arena_(device) {
  for (int id = 0; id < std::ssize(program.buffers); ++id) {
    const bool is_pixels = program.encoder && program.encoder->pixels == BufferId(id);
    const std::size_t rows = is_pixels ? 0 : most_rows(BufferId(id));
    buffers_.push_back({.bytes = sizeof(float) * rows * padded_width(program.buffers[id].width)});
  }
  if (!program.encoder || !program.encoder->attends()) return;
  patch_layout_ = KvLayout::plan({&program.encoder->attention, 1}, 16, {});
  const std::size_t pages = pages_before(TokenIndex(capacity.tile_tokens * program.encoder->token_patches));
  patch_pool_ = {.blocks = pages, .block_bytes = patch_layout_.block_bytes, .words = pages};
}

int Workspace::most_rows(BufferId buffer) const {
  return capacity_.most_rows(program_, program_.buffers[buffer.value()]);
}

void Workspace::reserve(Scratch kind, std::size_t floats) {
  std::size_t& bytes = scratch_[static_cast<int>(kind)].bytes;
  bytes = std::max(bytes, floats * sizeof(float));
}

std::size_t Workspace::bytes() const {
  std::size_t total = patch_pool_.bytes();
  for (const Region& buffer : buffers_) total += buffer.bytes;
  for (const Region& kind : scratch_) total += kind.bytes;
  return total;
}

void Workspace::allocate(Staging& staging) {
  for (Region& buffer : buffers_) buffer = arena_.allocate(buffer.bytes);
  for (Region& kind : scratch_) kind = arena_.allocate(kind.bytes);
  if (patch_pool_.blocks == 0) return;
  // A word that holds its own number is both the table's entry for that page, and the page's list of one block.
  std::vector<std::int32_t> words(patch_pool_.words);
  std::iota(words.begin(), words.end(), 0);
  staging.upload({&patches_.emplace(device_, staging, patch_pool_).words(), 1}, words.data());
}

}  // namespace quire::vulkan
