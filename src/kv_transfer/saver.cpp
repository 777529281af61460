#include "kv_transfer/saver.h"

#include <algorithm>
#include <future>

#include "base/memory.h"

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

/// What a shelf lacks of one sequence's items, which renews the rest. Nothing if the shelf cannot say.
template <typename Item>
std::vector<const Item*> lacking_on(Shelf& shelf, const std::vector<Item>& items) {
  std::vector<tiers::Key> keys;
  keys.reserve(items.size());
  for (const Item& item : items) keys.push_back(item.key);
  std::vector<bool> found;
  if (shelf.deleter().is_pending(keys.front().tenant)) return {};
  if (!shelf.health().attempt(tiers::Health::Work::finding, [&] { found = shelf.tier().find(keys); })) return {};
  std::vector<const Item*> lacking;
  for (std::size_t item = 0; item < items.size(); ++item) {
    if (!found[item]) lacking.push_back(&items[item]);
  }
  return lacking;
}

}  // namespace

Saver::Saver(KvCache& cache, const PageCopier& copier, std::deque<Shelf>& shelves, std::function<void()> wake)
    : cache_(cache), copier_(copier), shelves_(shelves), wake_(std::move(wake)) {
  std::promise<void> opened;
  const std::future<void> open = opened.get_future();
  writer_.post([this, done = std::make_shared<std::promise<void>>(std::move(opened))] {
    for (Shelf& shelf : shelves_) {
      shelf.health().attempt(tiers::Health::Work::writing, [&] { shelf.tier().open(); });
    }
    done->set_value();
  });
  open.wait_for(2 * tiers::kLongestSilence);
}

void Saver::add(const tiers::KeyChain& keys, std::span<const StatePart> parts, bool fresh) {
  if (pending_ > kMostPendingParts) return;
  Order& order = orders_.emplace_back(Order{.fresh = fresh});
  for (const StatePart& part : parts) order.wishes.push_back({keys.key(part.group, part.end), part});
  pending_ += parts.size();
  wake_();
}

void Saver::tend() {
  for (std::size_t copied = copied_batches_.exchange(0); copied > 0; --copied) leases_.pop_front();
  {
    const std::lock_guard lock(mutex_);
    std::ranges::move(missing_, std::back_inserter(orders_));
    missing_.clear();
  }
  while (!orders_.empty() && staged_bytes_ < kStagingBytes) {
    Order& order = orders_.front();
    if (order.fresh) start_writing(order);
    if (order.fresh && order.started < order.wishes.size()) continue;
    if (!order.fresh) start_renewing(std::move(order));
    orders_.pop_front();
  }
}

void Saver::start_writing(Order& order) {
  std::vector<std::pair<tiers::Key, Parcel>> batch;
  std::vector<PageLease> leases;
  std::size_t bytes = 0;
  while (order.started < order.wishes.size() && bytes < kWriteBatchBytes) {
    const auto& [key, part] = order.wishes[order.started++];
    std::optional<PageLease> lease = cache_.lease(part.page);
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
    for (const auto& [key, parcel] : batch) {
      std::string record = take_spare();
      if (copier_.append_record(parcel, key, record)) records.push_back({key, std::move(record)});
    }
    ++copied_batches_;
    wake_();
    writer_.post([this, records = std::move(records), wishes = batch.size(), bytes]() mutable {
      if (!records.empty()) write(records);
      keep_spares(std::move(records));
      finish(wishes, bytes);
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

void Saver::start_renewing(Order order) {
  stager_.post([this, wishes = std::move(order.wishes)]() mutable {
    writer_.post([this, wishes = std::move(wishes)] {
      renew(wishes);
      finish(wishes.size(), 0);
    });
  });
}

void Saver::write(const std::vector<tiers::Record>& records) {
  for (Shelf& shelf : shelves_) {
    const std::vector<const tiers::Record*> lacking = lacking_on(shelf, records);
    if (lacking.empty()) continue;
    bool is_written = false;
    shelf.health().attempt(tiers::Health::Work::writing, [&] { is_written = shelf.tier().write(lacking); });
    if (!is_written) continue;
    for (const tiers::Record* record : lacking) shelf.health().note_written(record->bytes.size());
  }
}

void Saver::renew(const std::vector<Wish>& wishes) {
  std::vector<bool> is_missing(wishes.size());
  for (Shelf& shelf : shelves_) {
    for (const Wish* wish : lacking_on(shelf, wishes)) {
      is_missing[wish - wishes.data()] = true;
      if (shelf.health().fails_at(tiers::Health::Work::writing)) break;  // One shows whether it still does.
    }
  }
  Order order{.fresh = true};
  for (std::size_t wish = 0; wish < wishes.size(); ++wish) {
    if (is_missing[wish]) order.wishes.push_back(wishes[wish]);
  }
  if (order.wishes.empty()) return;
  pending_ += order.wishes.size();
  const std::lock_guard lock(mutex_);
  missing_.push_back(std::move(order));
}

void Saver::finish(std::size_t wishes, std::size_t staged_bytes) {
  const std::size_t staged_before = staged_bytes_.fetch_sub(staged_bytes);
  has_backlog_ = has_backlog_ || staged_before > kBacklogBytes;
  if (has_backlog_ && staged_before - staged_bytes < kCaughtUpBytes) {
    has_backlog_ = false;
    return_free_memory();  // Or each stall of a tier would leave the process larger for good.
  }
  pending_ -= wishes;
  wake_();
}

}  // namespace quire
