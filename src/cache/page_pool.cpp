#include "cache/page_pool.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace quire {

PagePool::PagePool(const KvLayout& layout, std::size_t blocks, int feature_page_blocks, BlockList first_list)
    : layout_(layout), size_(blocks), first_list_(first_list), usage_{.free = blocks}, devices_(layout.devices) {
  for (const std::vector<int>& devices : layout.block_devices) groups_.push_back({devices.size(), devices});
  for (const int own : {feature_page_blocks, layout.draft.page_blocks, layout.draft.state_blocks}) {
    groups_.push_back({layout.pool_for_first_device(own), std::vector<int>(own)});
  }
}

std::size_t& PagePool::tally(const Page& page) {
  const auto [holds, leases, offers, drafts, pins] = page.claims;
  if (holds > 0) return usage_.held;
  if (leases > 0) return usage_.leased;
  if (pins > 0) return usage_.pinned;
  return page.cached_for || offers + drafts > 0 ? usage_.cached : usage_.free;
}

template <typename Change>
void PagePool::update(PageId id, const Change& change) {
  Page& page = pages_[id.value()];
  Group& group = groups_[page.group];
  std::size_t& before = tally(page);
  if (page.cached_for && page.all_claims() == 0) {
    evictable_.erase(*page.cached_for, page.rank.value_or(PageRank{}), id, group.blocks_per_page);
  }

  change(page);

  std::size_t& after = tally(page);
  before -= group.blocks_per_page;
  after += group.blocks_per_page;
  if (page.cached_for && page.all_claims() == 0) {
    evictable_.insert(*page.cached_for, page.rank.value_or(PageRank{}), id, group.blocks_per_page);
  }
  if (&after == &usage_.free) {
    const std::span<const BlockId> freed = blocks(id);
    for (const BlockId block : std::views::reverse(freed)) devices_[layout_.device_of(block)].recycled.push_back(block);
    group.spare_records.push_back(id);
    if (probe_.on_free) probe_.on_free(freed);
  }
}

std::vector<PoolUsage> PagePool::usage_of(TenantId tenant, std::span<const PageId> held) const {
  std::vector<bool> is_held(pages_.size());
  for (const PageId page : held) is_held[page.value()] = true;
  std::vector<PoolUsage> usage(draft_group());
  for (std::size_t id = 0; id < pages_.size(); ++id) {
    const Page& page = pages_[id];
    if (!is_held[id] && page.cached_for != tenant) continue;
    PoolUsage& group = usage[page.group];
    const bool is_leased = page.claims[static_cast<int>(ClaimKind::lease)] > 0;
    std::size_t& idle = page.claims[static_cast<int>(ClaimKind::pin)] > 0 ? group.pinned : group.cached;
    (is_held[id] ? group.held : is_leased ? group.leased : idle) += groups_[page.group].blocks_per_page;
  }
  return usage;
}

PageHold PagePool::allocate(int group) {
  return {*this, take_page(group)};
}

PageClaim<ClaimKind::draft> PagePool::allocate_for_draft(int group) {
  return {*this, take_page(group)};
}

PageId PagePool::take_page(int group_index) {
  Group& group = groups_[group_index];
  check(usage_.free >= group.blocks_per_page, "a page is allocated only when there is room");
  if (group.spare_records.empty()) {
    group.spare_records.emplace_back(static_cast<int>(pages_.size()));
    pages_.push_back({.group = group_index, .first_block = page_blocks_.size()});
    page_blocks_.resize(page_blocks_.size() + group.devices.size());
  }
  const PageId page = group.spare_records.back();
  group.spare_records.pop_back();
  pages_[page.value()].is_sent = false;
  std::ranges::transform(group.devices, page_blocks_.data() + record(page).first_block,
                         [this](int device) { return take_block(device); });
  return page;
}

BlockId PagePool::take_block(int device) {
  auto& [recycled, next_fresh] = devices_[device];
  if (recycled.empty()) return layout_.block_id(device, std::exchange(next_fresh, next_fresh + 1));
  const BlockId block = recycled.back();
  recycled.pop_back();
  return block;
}

std::span<const BlockId> PagePool::blocks(PageId page) const {
  return std::span(page_blocks_).subspan(record(page).first_block, groups_[record(page).group].devices.size());
}

BlockList PagePool::send(PageId page, std::vector<TableEdit>& edits) {
  const BlockList list = first_list_ + static_cast<int>(record(page).first_block);
  if (std::exchange(pages_[page.value()].is_sent, true)) return list;
  for (int word = list.value(); const BlockId block : blocks(page)) edits.push_back({word++, block.value()});
  return list;
}

void PagePool::retire_step() {
  const auto later = std::ranges::upper_bound(step_leases_, ++retired_steps_, {}, &StepLease::step);
  for (const StepLease& lease : std::span(step_leases_.begin(), later)) end_claim(lease.page, ClaimKind::lease);
  step_leases_.erase(step_leases_.begin(), later);
}

void PagePool::cache(PageId page, TenantId tenant) {
  evictable_.charge(tenant, static_cast<std::ptrdiff_t>(blocks_of(page)));
  update(page, [&](Page& changed) {
    changed.cached_for = tenant;
    ++changed.stay;
  });
}

void PagePool::uncache(PageId page) {
  evictable_.charge(*record(page).cached_for, -static_cast<std::ptrdiff_t>(blocks_of(page)));
  update(page, [](Page& changed) {
    changed.cached_for.reset();
    changed.rank.reset();
  });
}

void PagePool::raise_rank(PageId page, const PageRank& rank) {
  update(page, [&](Page& changed) {
    const PageRank old = changed.rank.value_or(rank);
    changed.rank = {std::min(old.priority, rank.priority), std::max(old.score, rank.score), rank.depth};
  });
}

void PagePool::limit_score(PageId page, std::int64_t score) {
  update(page, [&](Page& changed) { changed.rank->score = std::min(changed.rank->score, score); });
}

void PagePool::add_claims(PageId page, ClaimKind kind, int count) {
  if (kind == ClaimKind::lease && probe_.ignores_leases) return;
  update(page, [&](Page& changed) { changed.claims[static_cast<int>(kind)] += count; });
}

void PagePool::end_claim(PageId page, ClaimKind kind) {
  if (kind == ClaimKind::hold && has_step_in_flight()) {
    add_claims(page, ClaimKind::lease, 1);
    step_leases_.push_back({newest_step_, page});
  }
  add_claims(page, kind, -1);
}

}  // namespace quire
