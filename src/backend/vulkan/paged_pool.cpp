#include "backend/vulkan/paged_pool.h"

#include <vector>

namespace quire::vulkan {
namespace {

Allocation upload_descriptor(Device& device, Staging& staging, const BlockPool& blocks, const Region& words,
                             std::size_t block_bytes) {
  std::vector<std::uint64_t> fields{words.address, blocks.per_buffer(), block_bytes};
  for (const Allocation& buffer : blocks.buffers()) fields.push_back(buffer.whole().address);
  Allocation descriptor(device, fields.size() * sizeof fields[0]);
  staging.upload({&descriptor.whole(), 1}, fields.data());
  return descriptor;
}

}  // namespace

PagedPool::PagedPool(Device& device, Staging& staging, const Size& size)
    : blocks_(device, size.blocks, size.block_bytes),
      words_(device, size.words * sizeof(std::int32_t)),
      descriptor_(upload_descriptor(device, staging, blocks_, words_.whole(), size.block_bytes)) {}

}  // namespace quire::vulkan
