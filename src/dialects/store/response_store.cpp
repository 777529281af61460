#include "dialects/store/response_store.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"

namespace quire {
namespace {

constexpr std::chrono::seconds kBetweenSweeps{60};

/// A tenant's own id comes from its API key.
ResponseTable::Key table_key(const std::string& tenant, std::string id) {
  return {to_hex(TaggedHasher().add("responses of", tenant).finish()), std::move(id)};
}

}  // namespace

ResponseStore::ResponseStore(ResponseStoreOptions options, const Clock& clock)
    : options_(std::move(options)), clock_(clock) {
  if (options_.size > 0) writer_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

std::int64_t ResponseStore::now() const {
  return std::chrono::duration_cast<std::chrono::milliseconds>(clock_.calendar().time_since_epoch()).count();
}

ResponseTable* ResponseStore::table(bool makes) {
  if (table_) return &*table_;
  std::optional<std::filesystem::path> file;
  std::error_code ignored;  // Opening the file says what is wrong.
  if (options_.cache_dir) file = *options_.cache_dir / "responses" / "responses.sqlite";
  if (!makes && (!file || !std::filesystem::exists(*file, ignored))) return nullptr;

  return &table_.emplace(file);
}

void ResponseStore::put(const std::string& tenant, std::string id, StoredResponse response) {
  const std::int64_t expires = now() + std::chrono::duration_cast<std::chrono::milliseconds>(options_.expiry).count();
  const std::lock_guard lock(mutex_);
  unwritten_bytes_ += response.bytes();
  unwritten_.push_back(
      std::make_shared<const Unwritten>(Unwritten{table_key(tenant, std::move(id)), std::move(response), expires}));
  for (; unwritten_bytes_ > options_.size; unwritten_.pop_front())
    unwritten_bytes_ -= unwritten_.front()->response.bytes();
  added_.notify_one();
}

std::optional<StoredResponse> ResponseStore::find(const std::string& tenant, std::string id) {
  const ResponseTable::Key key = table_key(tenant, std::move(id));
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find(unwritten_, key, &Unwritten::key);
  const std::shared_ptr<const Unwritten> unwritten = found == unwritten_.end() ? nullptr : *found;
  lock.unlock();
  if (unwritten) return unwritten->expires > now() ? std::optional(unwritten->response) : std::nullopt;

  const std::lock_guard table_lock(table_mutex_);
  ResponseTable* written = table(/*makes=*/false);
  return written == nullptr ? std::nullopt : written->find(key, now());
}

bool ResponseStore::erase(const std::string& tenant, std::string id) {
  const ResponseTable::Key key = table_key(tenant, std::move(id));
  const std::lock_guard table_lock(table_mutex_);
  if (erase_unwritten(key)) return true;
  ResponseTable* written = table(/*makes=*/false);
  return written != nullptr && written->erase(key, now());
}

bool ResponseStore::erase_unwritten(const ResponseTable::Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(unwritten_, key, &Unwritten::key);
  if (found == unwritten_.end()) return false;
  unwritten_bytes_ -= (*found)->response.bytes();
  unwritten_.erase(found);
  return true;
}

std::shared_ptr<const ResponseStore::Unwritten> ResponseStore::oldest_unwritten() {
  const std::lock_guard lock(mutex_);
  return unwritten_.empty() ? nullptr : unwritten_.front();
}

bool ResponseStore::write_all() {
  try {
    while (true) {
      const std::lock_guard table_lock(table_mutex_);
      const std::shared_ptr<const Unwritten> next = oldest_unwritten();
      ResponseTable* written = table(/*makes=*/next != nullptr);
      if (written != nullptr) written->erase_expired(now());
      if (written == nullptr || next == nullptr) return true;
      written->insert(next->key, next->response, next->expires, options_.size);
      erase_unwritten(next->key);
    }
  } catch (const std::exception& error) {
    log::warning("{}; new ones stay in memory for now", error.what());
    return false;
  }
}

void ResponseStore::run(const std::stop_token& stop) {
  while (true) {
    const bool is_last = stop.stop_requested();
    if (is_last && oldest_unwritten() == nullptr) return;  // The disk may hang.
    const bool has_written = write_all();
    if (is_last) return;
    std::unique_lock lock(mutex_);
    added_.wait_for(lock, stop, kBetweenSweeps, [&] { return has_written && !unwritten_.empty(); });
  }
}

}  // namespace quire
