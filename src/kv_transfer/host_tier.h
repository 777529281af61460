#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "base/memory.h"
#include "kv_transfer/tiers/keys.h"

namespace quire {

/// Copies of a device's pages and states in the host's memory, in blocks of the pool's size. They never leave the
/// process, so they go by their keys' local digests, and have no header or checksum. A full tier drops the earliest
/// stamp first. Any thread may use it, and none holds its lock over a copy.
class HostTier {
 public:
  /// Its blocks stay its own for as long as it lives, even once the tier has dropped it. The tier must outlive it.
  class Page {
   public:
    Page(HostTier& tier, std::vector<char*> blocks) : tier_(tier), blocks_(std::move(blocks)) {}
    ~Page();

    std::span<char* const> blocks() const { return blocks_; }

    /// Until then, it is not found.
    void mark_filled() { is_filled_ = true; }
    bool is_filled() const { return is_filled_; }

   private:
    HostTier& tier_;
    const std::vector<char*> blocks_;
    std::atomic<bool> is_filled_ = false;
  };

  /// It is charged for each block, and covers a page's entries in all the tables.
  static constexpr std::size_t kBookkeepingBytes = 384;

  /// It takes at most `bytes`, and its blocks only as they are filled.
  HostTier(std::size_t bytes, std::size_t block_bytes);

  /// Which of the keys it has. Those take their keys' stamps.
  std::vector<bool> find(std::span<const tiers::Key> keys);

  /// Null if it lacks the key.
  std::shared_ptr<const Page> get(const tiers::Key& key) const;

  /// A new page to fill, at the cost of those with earlier stamps. Null if there is no room, or if it has one for the
  /// key, which then takes the key's stamp.
  std::shared_ptr<Page> add(const tiers::Key& key, std::size_t blocks);

  /// Also the pages that are being filled.
  void forget(const tiers::TenantTag& tenant);

 private:
  using Name = std::pair<Digest, std::uint32_t>;
  using Order = std::multimap<tiers::Stamp, const Name*>;

  struct Entry {
    std::shared_ptr<Page> page;
    tiers::TenantTag tenant{};
    Order::iterator place;
  };
  using Entries = std::map<Name, Entry>;

  static Name name_of(const tiers::Key& key) { return {key.local_digest, key.group}; }

  /// Empty if fewer are free.
  std::vector<char*> take_blocks(std::size_t count);
  void renew(Entries::iterator entry, tiers::Stamp stamp);
  Entries::iterator drop(Entries::iterator entry);

  const std::size_t block_bytes_;
  const std::size_t capacity_;  ///< In blocks.
  const Mapping memory_;

  std::mutex free_mutex_;  ///< Taken after `mutex_`.
  std::vector<char*> free_;
  std::size_t touched_ = 0;  ///< The blocks after these have never been used, and are not in the list.

  mutable std::mutex mutex_;
  Order order_;
  Entries entries_;
};

}  // namespace quire
