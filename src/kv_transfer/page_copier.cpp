#include "kv_transfer/page_copier.h"

#include <algorithm>

namespace quire {
namespace {

/// Each call to a GPU waits for its answer, which takes longer than moving a block. So blocks go in runs of this size.
constexpr std::size_t kHostRunBytes = std::size_t{1} << 20;

/// Calls `copy(pool blocks, host blocks, buffer)` for each run until it gives false. The buffer has room for the run.
template <typename Copy>
bool copy_in_runs(const BlockPairs& pairs, const Copy& copy) {
  std::vector<char> buffer;
  for (std::size_t first = 0, end = 0; first < pairs.pool.size(); first = end) {
    std::size_t bytes = 0;
    for (; end < pairs.pool.size() && bytes < kHostRunBytes; ++end) bytes += pairs.pool[end].bytes;
    buffer.resize(bytes);
    if (!copy(std::span(pairs.pool).subspan(first, end - first), &pairs.host[first], buffer.data())) return false;
  }
  return true;
}

int tokens_in_last_page(TokenIndex end) {
  return end - start_of_page(pages_before(end) - 1);
}

}  // namespace

void BlockPairs::add(const PageLocation& location, std::span<char* const> host_blocks) {
  pool.insert(pool.end(), location.blocks.begin(), location.blocks.end());
  host.insert(host.end(), host_blocks.begin(), host_blocks.end());
}

std::size_t BlockPairs::bytes() const {
  std::size_t all = 0;
  for (const BlockBytes& block : pool) all += block.bytes;
  return all;
}

std::size_t PageCopier::record_bytes(int group, TokenIndex end) const {
  return tiers::kHeaderBytes + format_.payload_bytes(group, tokens_in_last_page(end));
}

PageLocation PageCopier::locate(const StatePart& part) const {
  PageLocation location{part.group, part.end};
  for (const BlockId block : pool_.blocks(part.page.id)) {
    location.blocks.push_back({block, format_.filled_bytes(part.group)[location.blocks.size()]});
  }
  return location;
}

bool PageCopier::append_record(const PageLocation& location, const tiers::Key& key, std::string& out) const {
  const std::size_t start = out.size();
  out.resize(start + tiers::kHeaderBytes + format_.payload_bytes(location.group));
  const std::span<char> page = std::span(out).subspan(start + tiers::kHeaderBytes);
  if (!backend_.read_blocks(location.blocks, page.data())) return false;
  format_.drop_unused_slots(location.group, tokens_in_last_page(location.end), page);
  out.resize(start + record_bytes(location.group, location.end));
  tiers::seal_record(key, std::span(out).subspan(start));
  return true;
}

bool PageCopier::fill_page(const PageLocation& location, TokenIndex end, std::span<const char> payload) const {
  const std::size_t whole = format_.payload_bytes(location.group);
  if (payload.size() == whole) return backend_.write_blocks(location.blocks, payload.data());
  std::string page(payload.begin(), payload.end());
  page.resize(whole);
  format_.add_unused_slots(location.group, tokens_in_last_page(end), page);
  return backend_.write_blocks(location.blocks, page.data());
}

bool PageCopier::copy_to_host(const BlockPairs& pairs) const {
  return copy_in_runs(pairs, [&](std::span<const BlockBytes> run, char* const* host, char* buffer) {
    if (!backend_.read_blocks(run, buffer)) return false;
    for (const BlockBytes& block : run) {
      std::copy_n(buffer, block.bytes, *host++);
      buffer += block.bytes;
    }
    return true;
  });
}

bool PageCopier::copy_from_host(const BlockPairs& pairs) const {
  return copy_in_runs(pairs, [&](std::span<const BlockBytes> run, char* const* host, char* buffer) {
    char* next = buffer;
    for (const BlockBytes& block : run) next = std::copy_n(*host++, block.bytes, next);
    return backend_.write_blocks(run, buffer);
  });
}

}  // namespace quire
