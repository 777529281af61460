#include "kv_transfer/tiers/deleter.h"

#include <algorithm>
#include <utility>

namespace quire::tiers {
namespace {

constexpr Duration kBetweenTries = std::chrono::seconds(1);

}  // namespace

Deleter::Deleter(Tier& tier, Health& health, std::vector<DeletionJournal> journals)
    : tier_(tier), health_(health), journals_(std::move(journals)) {
  std::vector<std::string> tenants;
  for (const DeletionJournal& journal : journals_) {
    for (const Deletion& deletion : journal.deletions()) {
      tenants.push_back(deletion.tenant);
      pending_[deletion.tenant] = {std::make_shared<Deletion>(deletion)};
    }
  }
  worker_.post([this] { work(); });
  const Duration deadline = system_clock().elapsed() + 2 * kLongestSilence;
  for (const std::string& tenant : tenants) await(tenant, deadline);
}

Deleter::~Deleter() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  changed_.notify_all();
  changed_.wait(lock, [&] { return has_stopped_; });
}

void Deleter::start(const Deletion& deletion) {
  const std::lock_guard journaling(journal_mutex_);
  for (const DeletionJournal& journal : journals_) journal.add(deletion);
  Pending pending{std::make_shared<Deletion>(deletion)};
  const std::lock_guard lock(mutex_);
  std::swap(pending_[deletion.tenant], pending);
  changed_.notify_all();
}

bool Deleter::await(const std::string& tenant, Duration deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, deadline - system_clock().elapsed(),
                    [&] { return !pending_.contains(tenant) || pending_.at(tenant).has_failed; });
  return !pending_.contains(tenant);
}

bool Deleter::is_pending(const TenantTag& tenant) const {
  const std::lock_guard lock(mutex_);
  return pending_.contains(to_hex(tenant));
}

void Deleter::work() {
  const auto has_news = [&] {
    return is_stopping_ || std::ranges::any_of(pending_, [](const auto& entry) { return !entry.second.has_failed; });
  };
  std::unique_lock lock(mutex_);
  Duration last_round{};  // A try that fails may have read through the whole tier, so slow ones come less often.
  for (bool is_last = false; !is_last;) {
    changed_.wait(lock, [&] { return is_stopping_ || !pending_.empty(); });
    changed_.wait_for(lock, std::max(kBetweenTries, last_round), has_news);
    is_last = is_stopping_;
    std::vector<Pending> round;
    round.reserve(pending_.size());
    for (const auto& [tenant, pending] : pending_) round.push_back(pending);
    lock.unlock();
    // A tier that has failed one would fail the rest, so after that only new ones are tried, for those who await them.
    std::ranges::stable_partition(round, std::not_fn(&Pending::has_failed));
    bool is_failing = false;
    const Duration start = system_clock().elapsed();
    for (const Pending& pending : round) {
      if (!is_failing || !pending.has_failed) is_failing = !attempt(pending.deletion);
    }
    last_round = system_clock().elapsed() - start;
    lock.lock();
  }
  has_stopped_ = true;
  changed_.notify_all();
}

bool Deleter::attempt(const std::shared_ptr<const Deletion>& deletion) {
  const bool is_done = health_.insist(Health::Work::writing, [&] { tier_.forget(*deletion); });
  const std::lock_guard journaling(journal_mutex_);
  std::unique_lock lock(mutex_);
  Pending& pending = pending_.at(deletion->tenant);
  if (pending.deletion != deletion) return is_done;  // It has been started again since.
  if (is_done) {
    lock.unlock();
    for (const DeletionJournal& journal : journals_) journal.remove(deletion->tenant);
    lock.lock();
    pending_.erase(deletion->tenant);
  } else {
    pending.has_failed = true;
  }
  changed_.notify_all();
  return is_done;
}

}  // namespace quire::tiers
