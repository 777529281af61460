#pragma once

#include <span>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "cache/offers.h"
#include "kv_transfer/tiers/page_format.h"
#include "kv_transfer/tiers/record.h"

namespace quire {

/// Where a part lies in the pool. It is good for as long as the page is leased.
struct PageLocation {
  int group = 0;
  TokenIndex end;
  std::vector<BlockBytes> blocks;
};

/// Blocks of the pool, each with a block of the host tier.
struct BlockPairs {
  std::vector<BlockBytes> pool;
  std::vector<char*> host;

  void add(const PageLocation& location, std::span<char* const> host_blocks);
  std::size_t bytes() const;
};

/// Turns pages into records and back, and copies them to and from the host tier. Only `locate` is for the engine's
/// thread alone.
class PageCopier {
 public:
  PageCopier(Backend& backend, const PagePool& pool, const KvLayout& layout)
      : backend_(backend), pool_(pool), format_(layout) {}

  std::size_t record_bytes(int group, TokenIndex end) const;
  PageLocation locate(const StatePart& part) const;

  /// The rest give false if the device has been lost.

  /// Adds the record to `out`, which for a moment takes the room of a whole page's.
  bool append_record(const PageLocation& location, const tiers::Key& key, std::string& out) const;

  /// `payload` is that of the same page as far as `end`, which may lie beyond the location's.
  bool fill_page(const PageLocation& location, TokenIndex end, std::span<const char> payload) const;

  bool copy_to_host(const BlockPairs& pairs) const;
  bool copy_from_host(const BlockPairs& pairs) const;

 private:
  Backend& backend_;
  const PagePool& pool_;
  tiers::PageFormat format_;
};

}  // namespace quire
