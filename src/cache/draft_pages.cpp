#include "cache/draft_pages.h"

namespace quire {

DraftPages::Ref DraftPages::add(int group) {
  by_use_.push_back(std::make_shared<Page>(Page{pool_.allocate_for_draft(group)}));
  by_use_.back()->place = std::prev(by_use_.end());
  blocks_ += pool_.blocks_per_page(group);
  return by_use_.back();
}

void DraftPages::publish(const Ref& ref, const Key& key) {
  const std::shared_ptr<Page> page = ref.lock();
  if (page && by_key_.try_emplace(key, ref).second) page->key = key;
}

DraftPages::Ref DraftPages::find(const Key& key) const {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? Ref() : found->second;
}

void DraftPages::touch(const Ref& ref) {
  if (const std::shared_ptr<Page> page = ref.lock()) by_use_.splice(by_use_.end(), by_use_, page->place);
}

void DraftPages::release(const Ref& ref) {
  const std::shared_ptr<Page> page = ref.lock();
  if (page && !page->key) erase(*page);
}

bool DraftPages::evict_oldest() {
  if (by_use_.empty()) return false;
  erase(*by_use_.front());
  return true;
}

DraftPages::Ref DraftPages::first_of(TenantId tenant) const {
  const auto first = by_key_.lower_bound({CacheScope{tenant}, 0});
  return first != by_key_.end() && first->first.first.tenant == tenant ? first->second : Ref();
}

void DraftPages::forget(TenantId tenant) {
  while (const std::shared_ptr<Page> page = first_of(tenant).lock()) erase(*page);
}

void DraftPages::erase(Page& page) {
  blocks_ -= pool_.blocks_of(page.claim.page());
  if (page.key) by_key_.erase(*page.key);
  by_use_.erase(page.place);
}

}  // namespace quire
