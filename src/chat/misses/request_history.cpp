#include "chat/misses/request_history.h"

#include <algorithm>

namespace quire {

std::size_t PastRequest::bytes() const {
  // The reply's mark counts from the start.
  const std::size_t mark_count = marks.size() + (reply ? 0 : 1);
  return sizeof(PastRequest) + sizeof(std::uint64_t) * (fields.settings.size() + fields.tools.size()) +
         sizeof(FieldHash) * fields.messages.size() + sizeof(PromptMark) * mark_count;
}

void TenantHistory::read(const std::function<void(const std::list<PastRequest>&)>& use) const {
  const std::lock_guard lock(mutex_);
  use(requests_);
}

std::uint64_t TenantHistory::add(PastRequest request, std::uint64_t replaced) {
  const std::lock_guard lock(mutex_);
  const auto drop = [&](std::list<PastRequest>::iterator old) {
    bytes_ -= old->bytes();
    requests_.erase(old);
  };
  request.number = ++last_number_;
  if (request.bytes() > kMostBytes) return last_number_;
  if (replaced != 0) {
    if (const auto old = std::ranges::find(requests_, replaced, &PastRequest::number); old != requests_.end())
      drop(old);
  }
  bytes_ += requests_.emplace_front(std::move(request)).bytes();
  while (bytes_ > kMostBytes || requests_.size() > kMostRequests) drop(std::prev(requests_.end()));
  return last_number_;
}

void TenantHistory::add_reply(std::uint64_t number, PromptMark end, PastRequest::Reply reply) {
  const std::lock_guard lock(mutex_);
  const auto request = std::ranges::find(requests_, number, &PastRequest::number);
  if (request == requests_.end()) return;
  request->marks.push_back(end);
  request->reply = reply;
}

void TenantHistory::add_recent(RecentRequest request) {
  const std::lock_guard lock(mutex_);
  recent_.push_front(std::move(request));
  if (recent_.size() > kMostRecent) recent_.pop_back();
}

std::vector<RecentRequest> TenantHistory::recent() const {
  const std::lock_guard lock(mutex_);
  return {recent_.begin(), recent_.end()};
}

std::shared_ptr<TenantHistory> RequestHistory::of(const std::string& tenant) {
  const std::lock_guard lock(mutex_);
  Entry& entry = tenants_[tenant];
  entry.last_use = ++uses_;
  if (tenants_.size() > kMostTenants) {
    tenants_.erase(std::ranges::min_element(tenants_, {}, [](const auto& one) { return one.second.last_use; }));
  }
  return entry.history;
}

void RequestHistory::forget(const std::string& tenant) {
  const std::lock_guard lock(mutex_);
  tenants_.erase(tenant);
}

}  // namespace quire
