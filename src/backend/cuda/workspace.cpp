#include "backend/cuda/workspace.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace quire::cuda {

Workspace::Workspace(const Program& program, const Capacity& capacity) : program_(program), capacity_(capacity) {
  for (int id = 0; id < std::ssize(program.buffers); ++id) {
    const bool is_pixels = program.encoder && program.encoder->pixels == BufferId(id);
    reserve(is_pixels ? 0 : sizeof(float) * most_rows(BufferId(id)) * padded_width(program.buffers[id].width));
  }
  shared_ = reserve();
  last_tokens_ = reserve(sizeof(int) * capacity.sequences);
  if (!program.encoder || !program.encoder->attends()) return;
  const int patches = capacity.tile_tokens * program.encoder->token_patches;
  const std::size_t pages = pages_before(TokenIndex(patches));
  patches_.emplace(KvLayout::plan({&program.encoder->attention, 1}, 16, {}),
                   Capacity{.pool_blocks = pages, .rows = patches, .context = patches});
}

const PagedPool& Workspace::patches() const {
  if (!patches_) panic("only the encoder works on patches");
  return *patches_;
}

Scratch Workspace::borrow(std::size_t bytes) {
  const Scratch scratch{shared_.region, round_up(borrowed_, std::size_t{256})};
  borrowed_ = scratch.offset + bytes;
  grow(shared_, borrowed_);
  return scratch;
}

Scratch Workspace::reserve(std::size_t bytes) {
  sizes_.push_back(bytes);
  return {static_cast<int>(sizes_.size()) - 1};
}

void Workspace::grow(Scratch reserved, std::size_t bytes) {
  sizes_[reserved.region] = std::max(sizes_[reserved.region], bytes);
}

std::size_t Workspace::bytes() const {
  return std::accumulate(sizes_.begin(), sizes_.end(), patches_ ? patches_->bytes() : 0);
}

void Workspace::allocate(Device& device, Staging& staging) {
  for (int region = 0; region < std::ssize(sizes_); ++region) {
    memory_.push_back(region == shared_.region ? device.allocate(sizes_[region])
                                               : device.allocate_zeros(sizes_[region]));
  }
  if (!patches_) return;
  patches_->allocate(device);
  // A word that holds its own number is both the table's entry for that page, and the page's list of one block.
  std::vector<int> words(patches_->tables().slot_words);
  std::iota(words.begin(), words.end(), 0);
  staging.upload(patches_->view().words, words.data(), sizeof(int) * words.size());
}

Rows Workspace::whole(BufferId buffer) const {
  const int width = program_.buffers[buffer.value()].width;
  return {memory_[buffer.value()].as<float>(), most_rows(buffer), width, padded_width(width)};
}

}  // namespace quire::cuda
