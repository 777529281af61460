#include "kv_transfer/fetch.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace quire {
namespace {

using Work = tiers::Health::Work;

/// Longer than a source's own limit, which can say more about the cause.
constexpr Duration kPatience = tiers::kLongestSilence + std::chrono::seconds(2);

/// A restore that is slower than this falls behind, and is ended once it is `kPatience` behind.
constexpr std::size_t kLeastBytesPerSecond = std::size_t{4} << 20;

constexpr std::size_t kReadBatchBytes = std::size_t{8} << 20;

/// Computing takes the place of a restore only if it is this many times quicker, and saves this many seconds.
constexpr double kClearlyQuicker = 2;
constexpr double kLeastSaving = 0.1;

}  // namespace

Fetch::Fetch(const PageCopier& copier, const KvLayout& layout, Options options)
    : copier_(copier), layout_(layout), options_(std::move(options)), due_(system_clock().elapsed() + kPatience) {}

bool Fetch::call(const Origin& origin, Work work, const std::function<void()>& body) {
  {
    const std::lock_guard lock(mutex_);
    if (is_shut_out_) return false;
    awaited_ = &origin.health;
    if (!is_restoring_) due_ = system_clock().elapsed() + kPatience;
  }
  const bool succeeded = origin.health.attempt(work, body);
  const std::lock_guard lock(mutex_);
  awaited_ = nullptr;
  if (blamed_ != nullptr) std::exchange(blamed_, nullptr)->count_stuck_calls(-1);
  return succeeded;
}

std::vector<std::optional<int>> Fetch::probe(std::span<const tiers::Key> keys) {
  std::vector<std::optional<int>> sources(keys.size());
  for (int origin = 0; origin < std::ssize(options_.origins); ++origin) {
    std::vector<tiers::Key> asked;
    for (std::size_t key = 0; key < keys.size(); ++key) {
      if (!sources[key]) asked.push_back(keys[key]);
    }
    std::vector<bool> found;
    const auto ask = [&] {
      found = std::visit([&](const auto& source) { return source->find(asked); }, options_.origins[origin].source);
    };
    if (asked.empty() || !call(options_.origins[origin], Work::finding, ask)) continue;
    auto answer = found.begin();
    for (std::optional<int>& source : sources) {
      if (!source && *answer++) source = origin;
    }
  }
  return sources;
}

void Fetch::search() {
  tiers::SearchResult result =
      tiers::search(options_.keys, layout_, options_.lacking, [&](auto keys) { return probe(keys); });
  const TokenIndex end = result.end;
  std::vector<std::size_t> bytes(options_.origins.size());
  const auto count = [&](int group, TokenIndex part_end) {
    if (const auto* place = result.place_of(layout_, group, part_end)) bytes[place->source] += bytes_of(*place);
  };
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    const PageSpan span = layout_.groups[group].attention_span.with_keep(options_.keys.keep()).pages_for(end);
    for (int page = page_of(options_.lacking.begin); page < pages_before(end); ++page) {
      if (span.contains(page)) count(group, end_of_part(page, end));
    }
  }
  count(static_cast<int>(layout_.groups.size()), end);
  if (end > options_.lacking.begin && prefers_computing(bytes, end)) result.end = options_.lacking.begin;

  const std::lock_guard lock(mutex_);
  result_ = std::move(result);
  is_done_ = true;
}

bool Fetch::prefers_computing(std::span<const std::size_t> bytes, TokenIndex end) const {
  if (!options_.seconds_to_compute) return false;
  const double computing = *options_.seconds_to_compute * (end - options_.lacking.begin) / options_.lacking.size();
  std::vector<double> reading(bytes.size());
  for (std::size_t origin = 0; origin < bytes.size(); ++origin) {
    reading[origin] = options_.origins[origin].health.seconds_to_read(bytes[origin]).value_or(0);
  }
  if (std::reduce(reading.begin(), reading.end()) <= std::max(kClearlyQuicker * computing, computing + kLeastSaving)) {
    return false;
  }
  options_.origins[std::ranges::max_element(reading) - reading.begin()].health.note_skipped();
  return true;
}

void Fetch::prepare_restore(std::span<const StatePart> parts) {
  const std::lock_guard lock(mutex_);
  reach_ = result_.end;
  for (const StatePart& part : parts) {
    const TokenIndex page_start = start_of_page(pages_before(part.end) - 1);
    const tiers::SearchResult::Place* place = result_.place_of(layout_, part.group, part.end);
    if (place == nullptr) {
      reach_ = page_start;  // It was in memory at the time of the search.
      break;
    }
    items_.push_back({copier_.locate(part), *place, page_start});
  }
  is_restoring_ = true;
  is_done_ = false;
  due_ = system_clock().elapsed() + kPatience;
  if (!items_.empty()) allow_time_for(items_.front());
}

void Fetch::allow_time_for(const Item& item) {
  const std::chrono::duration<double> earned(static_cast<double>(bytes_of(item.place)) / kLeastBytesPerSecond);
  due_ = std::min(due_, system_clock().elapsed() + kPatience) + std::chrono::duration_cast<Duration>(earned);
}

std::span<const Fetch::Item> Fetch::next_batch() const {
  const std::span<const Item> rest = std::span(items_).subspan(filled_);
  std::size_t count = 0;
  for (std::size_t bytes = 0; count < rest.size() && bytes < kReadBatchBytes; ++count) {
    if (rest[count].place.source != rest.front().place.source) break;
    bytes += bytes_of(rest[count].place);
  }
  return rest.first(count);
}

void Fetch::restore() {
  std::vector<std::size_t> unread(options_.origins.size());
  for (const Item& item : items_) unread[item.place.source] += bytes_of(item.place);
  while (filled_ < items_.size() && !prefers_computing(unread, reach_)) {
    const std::span<const Item> batch = next_batch();
    const Origin& origin = options_.origins[batch.front().place.source];
    const auto* host = std::get_if<HostTier*>(&origin.source);
    if (!(host != nullptr ? copy_batch(**host, origin.health, batch) : read_batch(origin, batch))) break;
    for (const Item& item : batch) unread[item.place.source] -= bytes_of(item.place);
  }
  const std::lock_guard lock(mutex_);
  is_done_ = true;
}

bool Fetch::copy_batch(const HostTier& host, tiers::Health& health, std::span<const Item> batch) {
  std::vector<std::shared_ptr<const HostTier::Page>> pages;
  BlockPairs pairs;
  for (const Item& item : batch) {
    std::shared_ptr<const HostTier::Page> page = host.get(item.place.key);
    if (!page) break;  // It has been dropped since the search.
    pairs.add(item.location, page->blocks());
    pages.push_back(std::move(page));
  }
  if (!fill(pages.size(), [&] { return copier_.copy_from_host(pairs); })) return false;
  health.note_read(pairs.bytes(), Duration());  // Untimed, so that it is never passed over for computing.
  return pages.size() == batch.size();
}

bool Fetch::read_batch(const Origin& origin, std::span<const Item> batch) {
  tiers::Source& source = *std::get<Records>(origin.source);
  std::vector<tiers::ReadRequest> wanted;
  for (const Item& item : batch) wanted.push_back({item.place.key, bytes_of(item.place)});

  // The records after a bad one are still checked, so that one request clears out and replaces all of them.
  std::vector<tiers::Key> bad;
  std::optional<tiers::Key> damaged;
  std::size_t next = 0;
  std::size_t bytes = 0;
  bool is_whole = true;
  const auto take = [&](std::string_view record) {
    const Item& item = batch[next++];
    const auto payload = tiers::open_record(item.place.key, bytes_of(item.place) - tiers::kHeaderBytes, record);
    if (!payload) bad.push_back(item.place.key);
    // A full tier may drop a record between the search and the read. That is a miss, and no fault.
    if (!payload && !record.empty() && !damaged) damaged = item.place.key;
    is_whole =
        is_whole && payload && fill(1, [&] { return copier_.fill_page(item.location, item.place.end, *payload); });
    bytes += record.size();
    return is_whole || !bad.empty();
  };
  const Duration start = system_clock().elapsed();
  const bool succeeded = call(origin, Work::reading, [&] {
    source.read(wanted, take);
    for (const tiers::Key& key : bad) source.discard(key);
    if (damaged) fail(ErrorKind::io, "the record {} is damaged", damaged->name());
  });
  if (bytes > 0) origin.health.note_read(bytes, system_clock().elapsed() - start);
  return succeeded && is_whole;
}

bool Fetch::fill(std::size_t count, const std::function<bool()>& copy) {
  const std::lock_guard lock(mutex_);
  if (is_shut_out_ || !copy()) return false;
  for (; count > 0; --count) {
    if (++filled_ < items_.size()) allow_time_for(items_[filled_]);
  }
  return true;
}

Duration Fetch::due() const {
  // A worker that holds the lock is copying pages, and a step should not wait for that.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return system_clock().elapsed() + std::chrono::milliseconds(10);
  return is_done_ ? Duration() : due_;
}

TokenIndex Fetch::end(bool blame) {
  const std::lock_guard lock(mutex_);
  is_shut_out_ = !is_done_;
  if (is_shut_out_ && blame && awaited_ != nullptr) {
    blamed_ = awaited_;
    blamed_->count_stuck_calls(1);
    blamed_->note_fault(is_restoring_ ? Work::reading : Work::finding, "it is too slow to wait for", kPatience);
  }
  if (!is_restoring_) return is_done_ ? result_.end : options_.lacking.begin;
  return filled_ < items_.size() ? items_[filled_].page_start : reach_;
}

}  // namespace quire
