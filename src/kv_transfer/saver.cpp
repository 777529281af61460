#include "kv_transfer/saver.h"

#include <algorithm>

#include "base/memory.h"
#include "base/wakeup.h"

namespace quire {
namespace {

/// Each is passed by at most one record.
constexpr std::size_t kStagingBytes = std::size_t{64} << 20;
constexpr std::size_t kWriteBatchBytes = std::size_t{4} << 20;

/// Buffers are used again, since fresh memory costs more than the copy into it.
constexpr std::size_t kSpareBytes = std::size_t{16} << 20;
constexpr std::size_t kMostSpares = 32;

/// Staging more than the first is a backlog, which is over below the second.
constexpr std::size_t kBacklogBytes = std::size_t{4} << 20;
constexpr std::size_t kCaughtUpBytes = std::size_t{1} << 20;

constexpr std::size_t kMostPendingParts = 1 << 17;

/// What a tier lacks of one sequence's items, which renews the rest. Nothing if the tier cannot say.
template <typename Item>
std::vector<const Item*> lacking_on(OpenTier& tier, const std::vector<Item>& items) {
  std::vector<tiers::Key> keys;
  keys.reserve(items.size());
  for (const Item& item : items) keys.push_back(item.key);
  std::vector<bool> found;
  if (tier.deleter.is_pending(keys.front().tenant)) return {};
  if (!tier.health.attempt(tiers::Health::Work::finding, [&] { found = tier.storage->find(keys); })) return {};
  std::vector<const Item*> lacking;
  for (std::size_t item = 0; item < items.size(); ++item) {
    if (!found[item]) lacking.push_back(&items[item]);
  }
  return lacking;
}

}  // namespace

Saver::Saver(WriteBack& write_back, const PageCopier& copier, std::deque<OpenTier>& tiers, std::function<void()> wake)
    : write_back_(write_back), copier_(copier), tiers_(tiers), wake_(std::move(wake)) {
  const auto opened = std::make_shared<Wakeup>();
  writer_.post([this, opened] {
    for (OpenTier& tier : tiers_) {
      tier.health.attempt(tiers::Health::Work::writing, [&] { tier.storage->open(); });
    }
    opened->notify();
  });
  opened->wait_for(2 * tiers::kLongestSilence);
}

void Saver::add(const tiers::KeyChain& keys, std::span<const StatePart> parts, bool fresh) {
  if (pending_ > kMostPendingParts) return;
  SaveRequest& request = requests_.emplace_back(SaveRequest{.fresh = fresh});
  for (const StatePart& part : parts) request.writes.push_back({keys.key(part.group, part.end), part});
  pending_ += parts.size();
  wake_();
}

void Saver::poll() {
  for (std::size_t copied = copied_batches_.exchange(0); copied > 0; --copied) leases_.pop_front();
  {
    const std::lock_guard lock(mutex_);
    std::ranges::move(missing_, std::back_inserter(requests_));
    missing_.clear();
  }
  while (!requests_.empty() && staged_bytes_ < kStagingBytes) {
    SaveRequest& request = requests_.front();
    if (request.fresh) start_writing(request);
    if (request.fresh && request.started < request.writes.size()) continue;
    if (!request.fresh) start_renewing(std::move(request));
    requests_.pop_front();
  }
}

void Saver::start_writing(SaveRequest& request) {
  std::vector<std::pair<tiers::Key, PageLocation>> batch;
  std::vector<PageLease> leases;
  std::size_t bytes = 0;
  while (request.started < request.writes.size() && bytes < kWriteBatchBytes) {
    const auto& [key, part] = request.writes[request.started++];
    std::optional<PageLease> lease = write_back_.lease(part.page);
    if (!lease) {
      --pending_;
      continue;
    }
    leases.push_back(*std::move(lease));
    batch.emplace_back(key, copier_.locate(part));
    bytes += copier_.record_bytes(part.group, TokenIndex(kPageTokens));
  }
  if (batch.empty()) return;
  leases_.push_back(std::move(leases));
  staged_bytes_ += bytes;
  stager_.post([this, batch = std::move(batch), bytes] {
    std::vector<tiers::Record> records;
    for (const auto& [key, location] : batch) {
      std::string record = take_spare();
      if (copier_.append_record(location, key, record)) records.push_back({key, std::move(record)});
    }
    ++copied_batches_;
    wake_();
    writer_.post([this, records = std::move(records), writes = batch.size(), bytes]() mutable {
      if (!records.empty()) write(records);
      keep_spares(std::move(records));
      finish(writes, bytes);
    });
  });
}

std::string Saver::take_spare() {
  const std::lock_guard lock(mutex_);
  if (spares_.empty()) return {};
  std::string spare = std::move(spares_.back());
  spares_.pop_back();
  spare_bytes_ -= spare.capacity();
  spare.clear();
  return spare;
}

void Saver::keep_spares(std::vector<tiers::Record> records) {
  const std::lock_guard lock(mutex_);
  for (tiers::Record& record : records) {
    if (spares_.size() == kMostSpares || spare_bytes_ + record.bytes.capacity() > kSpareBytes) continue;
    spare_bytes_ += record.bytes.capacity();
    spares_.push_back(std::move(record.bytes));
  }
}

void Saver::start_renewing(SaveRequest request) {
  stager_.post([this, writes = std::move(request.writes)]() mutable {
    writer_.post([this, writes = std::move(writes)] {
      renew(writes);
      finish(writes.size(), 0);
    });
  });
}

void Saver::write(const std::vector<tiers::Record>& records) {
  for (OpenTier& tier : tiers_) {
    const std::vector<const tiers::Record*> lacking = lacking_on(tier, records);
    if (lacking.empty()) continue;
    bool is_written = false;
    tier.health.attempt(tiers::Health::Work::writing, [&] { is_written = tier.storage->write(lacking); });
    if (!is_written) continue;
    for (const tiers::Record* record : lacking) tier.health.note_written(record->bytes.size());
  }
}

void Saver::renew(const std::vector<PendingWrite>& writes) {
  std::vector<bool> is_missing(writes.size());
  for (OpenTier& tier : tiers_) {
    for (const PendingWrite* write : lacking_on(tier, writes)) {
      is_missing[write - writes.data()] = true;
      if (tier.health.fails_at(tiers::Health::Work::writing)) break;  // One shows whether it still does.
    }
  }
  SaveRequest request{.fresh = true};
  for (std::size_t write = 0; write < writes.size(); ++write) {
    if (is_missing[write]) request.writes.push_back(writes[write]);
  }
  if (request.writes.empty()) return;
  pending_ += request.writes.size();
  const std::lock_guard lock(mutex_);
  missing_.push_back(std::move(request));
}

void Saver::finish(std::size_t writes, std::size_t staged_bytes) {
  const std::size_t staged_before = staged_bytes_.fetch_sub(staged_bytes);
  has_backlog_ = has_backlog_ || staged_before > kBacklogBytes;
  if (has_backlog_ && staged_before - staged_bytes < kCaughtUpBytes) {
    has_backlog_ = false;
    return_free_memory();  // Or each stall of a tier would leave the process larger for good.
  }
  pending_ -= writes;
  wake_();
}

}  // namespace quire
