#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "cache/eviction_queue.h"
#include "spec/page_tables.h"

namespace quire {

/// Blocks by state. They add up to the pool.
struct PoolUsage {
  std::size_t held = 0;    ///< By a sequence.
  std::size_t leased = 0;  ///< By nothing but work in flight.
  std::size_t cached = 0;  ///< Idle and evictable: findable, on offer, or a draft's.
  std::size_t free = 0;
  std::size_t pinned = 0;  ///< Idle, and not evictable.
};

enum class ClaimKind { hold, lease, offer, draft, pin };

template <ClaimKind kKind>
class PageClaim;

/// A sequence's claim on a page. One that ends while a step is in flight becomes a lease, until that step has retired.
using PageHold = PageClaim<ClaimKind::hold>;

/// The claim of work in flight. Whatever else happens to the page, its blocks are not reused while this lives.
using PageLease = PageClaim<ClaimKind::lease>;

/// The claim of a handover. The page is evicted only after all others, by giving that up.
using PageOffer = PageClaim<ClaimKind::offer>;

/// The claim of a pinned prefix.
using PagePin = PageClaim<ClaimKind::pin>;

/// Names a page without claiming it. It is good for as long as the page stays in the cache.
struct PageRef {
  PageId id;
  std::uint64_t stay = 0;
};

/// Lets tests show what leases are for. No setting reaches it.
struct PoolProbe {
  std::function<void(std::span<const BlockId>)> on_free;
  bool ignores_leases = false;
};

/// Accounts for a pool of equal blocks, and makes pages of them. It knows numbers only: a backend has the memory.
///
/// A recurrent state counts as a page, of the group after the layout's last. Pages of features are the next group,
/// and then come a draft's pages and its recurrent states.
///
/// A page lives while it is claimed or cached. Blocks are handed out lowest first and reused before fresh ones, so
/// memory that was never needed is never touched. Not thread-safe; it must outlive its claims.
///
/// Over several devices there is still one count. Each block of a page comes from its layer's device, which never runs
/// out first if it has `KvLayout::blocks_on`. Features and drafts lie on the first device alone, so their pages count
/// as more blocks than they have.
///
/// A step may touch any page that is held at some time after `begin_step`, and needs no claim of its own for that.
class PagePool {
 public:
  /// `first_list` is the word of the device's page tables at which the block lists start. `layout` must outlive it.
  PagePool(const KvLayout& layout, std::size_t blocks, int feature_page_blocks, BlockList first_list);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  void set_probe(PoolProbe probe) { probe_ = std::move(probe); }

  std::size_t size() const { return size_; }
  const PoolUsage& usage() const { return usage_; }

  /// By group, without a draft's, of a tenant's pages: those that are cached for it, and those that it is said to hold.
  std::vector<PoolUsage> usage_of(TenantId tenant, std::span<const PageId> held) const;

  /// Every page that there has been comes before this one.
  PageId end_of_ids() const { return PageId(static_cast<int>(pages_.size())); }

  int state_group() const { return feature_group() - 1; }
  int feature_group() const { return draft_group() - 1; }
  int draft_group() const { return draft_state_group() - 1; }
  int draft_state_group() const { return static_cast<int>(groups_.size()) - 1; }

  /// What a page counts as.
  std::size_t blocks_per_page(int group) const { return groups_[group].blocks_per_page; }
  std::size_t blocks_of(PageId page) const { return blocks_per_page(record(page).group); }

  /// There must be enough free blocks.
  PageHold allocate(int group);
  PageClaim<ClaimKind::draft> allocate_for_draft(int group);

  std::span<const BlockId> blocks(PageId page) const;

  /// Names a page to the device. The first call since the page was allocated adds the edits that send its blocks.
  BlockList send(PageId page, std::vector<TableEdit>& edits);

  /// Steps retire in order. The newest may be cancelled while it is empty.
  void begin_step() { ++newest_step_; }
  void cancel_step() { --newest_step_; }
  void retire_step();
  bool has_step_in_flight() const { return newest_step_ > retired_steps_; }

  bool has_claim(PageId page, ClaimKind kind) const { return record(page).claims[static_cast<int>(kind)] > 0; }

  /// Whether it would be beyond eviction even with no work in flight.
  bool is_kept(PageId page) const { return has_claim(page, ClaimKind::hold) || has_claim(page, ClaimKind::pin); }

  /// Of all kinds.
  int claims(PageId page) const { return record(page).all_claims(); }

  /// Keeps a page after its claims end, until `uncache`.
  void cache(PageId page, TenantId tenant);
  void uncache(PageId page);

  PageRef ref(PageId page) const { return {page, record(page).stay}; }
  bool is_good(PageRef ref) const { return record(ref.id).cached_for && record(ref.id).stay == ref.stay; }

  /// A cached page has no rank until a holder lets go and gives it one. It keeps the best of all that it is given.
  const std::optional<PageRank>& rank(PageId page) const { return record(page).rank; }
  void raise_rank(PageId page, const PageRank& rank);

  /// Lowers a ranked page's score to `score`, if it is higher.
  void limit_score(PageId page, std::int64_t score);

  /// The idle cached pages.
  const EvictionQueue& evictable() const { return evictable_; }

  /// Of a device's blocks: those that pages have now, and those that any page has ever had.
  std::size_t used_blocks(int device) const { return touched_blocks(device) - devices_[device].recycled.size(); }
  std::size_t touched_blocks(int device) const { return devices_[device].next_fresh.value(); }

 private:
  template <ClaimKind kKind>
  friend class PageClaim;

  struct Page {
    int group = 0;
    std::size_t first_block = 0;  ///< Into `page_blocks_`.
    std::array<int, 5> claims{};  ///< By ClaimKind.
    std::optional<TenantId> cached_for;
    std::uint64_t stay = 0;  ///< Counts the times that it has entered the cache.
    std::optional<PageRank> rank;
    bool is_sent = false;

    int all_claims() const { return std::reduce(claims.begin(), claims.end()); }
  };

  struct Group {
    std::size_t blocks_per_page = 0;
    std::vector<int> devices;  ///< [blocks]
    std::vector<PageId> spare_records;
  };

  struct FreeBlocks {
    std::vector<BlockId> recycled;
    BlockId next_fresh;  ///< As the device counts.
  };

  struct StepLease {
    std::uint64_t step;
    PageId page;
  };

  const Page& record(PageId page) const { return pages_[page.value()]; }
  std::size_t& tally(const Page& page);

  /// Every change of a page goes through here, which keeps the tallies and the eviction queue true.
  template <typename Change>
  void update(PageId id, const Change& change);

  PageId take_page(int group);
  BlockId take_block(int device);
  void add_claims(PageId page, ClaimKind kind, int count);
  void end_claim(PageId page, ClaimKind kind);

  const KvLayout& layout_;
  std::size_t size_;
  BlockList first_list_;
  PoolUsage usage_;
  std::vector<Group> groups_;
  std::vector<Page> pages_;
  std::vector<BlockId> page_blocks_;
  std::vector<FreeBlocks> devices_;
  EvictionQueue evictable_;
  std::uint64_t newest_step_ = 0;
  std::uint64_t retired_steps_ = 0;
  std::vector<StepLease> step_leases_;
  PoolProbe probe_;
};

template <ClaimKind kKind>
class PageClaim {
 public:
  PageClaim(PagePool& pool, PageId page) : pool_(&pool), page_(page) { pool.add_claims(page, kKind, 1); }
  PageClaim(PageClaim&& other) noexcept : pool_(std::exchange(other.pool_, nullptr)), page_(other.page_) {}

  PageClaim& operator=(PageClaim&& other) noexcept {
    PageClaim taken(std::move(other));
    std::swap(pool_, taken.pool_);
    std::swap(page_, taken.page_);
    return *this;
  }

  ~PageClaim() {
    if (pool_ != nullptr) pool_->end_claim(page_, kKind);
  }

  PageId page() const { return page_; }

 private:
  PagePool* pool_;
  PageId page_;
};

}  // namespace quire
