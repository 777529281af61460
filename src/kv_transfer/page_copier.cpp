#include "kv_transfer/page_copier.h"

namespace quire {
namespace {

int tokens_in_last_page(TokenIndex end) {
  return end - start_of_page(pages_before(end) - 1);
}

}  // namespace

std::size_t PageLocation::bytes() const {
  std::size_t all = 0;
  for (const BlockBytes& block : blocks) all += block.bytes;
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

bool PageCopier::copy_to_host(const PageLocation& location, std::span<char* const> host) const {
  for (std::size_t block = 0; block < host.size(); ++block) {
    if (!backend_.read_blocks({&location.blocks[block], 1}, host[block])) return false;
  }
  return true;
}

bool PageCopier::copy_from_host(const PageLocation& location, std::span<char* const> host) const {
  for (std::size_t block = 0; block < host.size(); ++block) {
    if (!backend_.write_blocks({&location.blocks[block], 1}, host[block])) return false;
  }
  return true;
}

}  // namespace quire
