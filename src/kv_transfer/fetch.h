#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <variant>
#include <vector>

#include "kv_transfer/host_tier.h"
#include "kv_transfer/page_copier.h"
#include "kv_transfer/tiers/health.h"
#include "kv_transfer/tiers/search.h"
#include "kv_transfer/tiers/tier.h"

namespace quire {

/// One sequence's search, and then its restore. Each of the two runs on a worker, while the engine's thread watches.
/// That thread can end either at any time, however long a source keeps the worker waiting.
class Fetch {
 public:
  using Records = std::shared_ptr<tiers::Source>;

  struct Origin {
    std::variant<HostTier*, Records> source;
    tiers::Health& health;
  };

  struct Options {
    std::vector<Origin> origins;  ///< The best first.
    tiers::KeyChain keys;
    TokenRange lacking;
    std::optional<double> seconds_to_compute;  ///< All that is lacking.
  };

  Fetch(const PageCopier& copier, const KvLayout& layout, Options options);

  /// For the worker.
  void search();
  void restore();

  // The rest is for the engine's thread.

  /// After the search. The parts' pages must stay leased until `end` has returned.
  void prepare_restore(std::span<const StatePart> parts);

  /// When the worker will count as stuck. It is in the past once the worker is done.
  Duration due() const;

  /// The point that the search found, or up to which the restore has filled the pages. A worker that is not done is
  /// shut out, which waits for one copy at most. `blame` makes that a fault of the source that it waits for.
  TokenIndex end(bool blame);

 private:
  struct Item {
    PageLocation location;
    tiers::SearchResult::Place place;
    TokenIndex page_start;
  };

  std::size_t bytes_of(const tiers::SearchResult::Place& place) const {
    return copier_.record_bytes(static_cast<int>(place.key.group), place.end);
  }

  /// Runs a call to a source, unless the fetch has been ended.
  bool call(const Origin& origin, tiers::Health::Work work, const std::function<void()>& body);

  std::vector<std::optional<int>> probe(std::span<const tiers::Key> keys);
  std::span<const Item> next_batch() const;
  bool copy_batch(const HostTier& host, tiers::Health& health, std::span<const Item> batch);
  bool read_batch(const Origin& origin, std::span<const Item> batch);

  /// Has `copy` fill the pages of the next `count` items, unless the fetch has been ended.
  bool fill(std::size_t count, const std::function<bool()>& copy);
  void allow_time_for(const Item& item);

  /// Whether to give up reading these bytes from each origin, which would reach `end`. It counts that as a skip.
  bool prefers_computing(std::span<const std::size_t> bytes, TokenIndex end) const;

  const PageCopier& copier_;
  const KvLayout& layout_;
  const Options options_;
  tiers::SearchResult result_;
  std::vector<Item> items_;
  TokenIndex reach_;  ///< Where the items end.

  mutable std::mutex mutex_;  ///< For the members below, and for writing to the pages.
  bool is_restoring_ = false;
  bool is_done_ = false;
  bool is_shut_out_ = false;
  Duration due_;
  std::size_t filled_ = 0;
  tiers::Health* awaited_ = nullptr;
  tiers::Health* blamed_ = nullptr;
};

}  // namespace quire
