#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "chat/misses/cache_miss.h"
#include "chat/misses/prompt_fields.h"

namespace quire {

/// A place between whole fields of a prompt, and the hash of all that comes before it.
struct PromptMark {
  int tokens = 0;
  std::uint64_t hash = 0;
};

/// What is remembered of a request: lengths and keyed hashes, and nothing of its text.
struct PastRequest {
  struct Reply {
    std::uint64_t content = KeyedHash::kEmpty;
    std::uint64_t reasoning = KeyedHash::kEmpty;
  };

  std::size_t bytes() const;

  std::uint64_t number = 0;
  std::uint64_t scope = 0;        ///< The model, the adapter and the salt.
  RequestHashes fields;           ///< None for a raw prompt.
  std::vector<PromptMark> marks;  ///< Ascending. After the prompt's end may come the reply's.
  int history_tokens = 0;         ///< Before the generation prompt.
  int prompt_tokens = 0;
  std::optional<Reply> reply;
  bool is_pin = false;  ///< No later request takes its place.
};

/// How a request fared.
struct RecentRequest {
  std::string id;
  std::string model;
  int prompt_tokens = 0;
  int cached_tokens = 0;
  std::optional<CacheMiss> miss;
};

/// One tenant's latest requests. Any thread may use it.
class TenantHistory {
 public:
  static constexpr std::size_t kMostRequests = 1024;
  static constexpr std::size_t kMostBytes = std::size_t{1} << 20;
  static constexpr std::size_t kMostRecent = 32;

  /// Calls `use` with the requests, the latest first.
  void read(const std::function<void(const std::list<PastRequest>&)>& use) const;

  /// In place of the one with the number `replaced`, if there is one. Gives its own number.
  std::uint64_t add(PastRequest request, std::uint64_t replaced);
  void add_reply(std::uint64_t number, PromptMark end, PastRequest::Reply reply);

  void add_recent(RecentRequest request);
  std::vector<RecentRequest> recent() const;  ///< The latest first.

 private:
  mutable std::mutex mutex_;
  std::list<PastRequest> requests_;
  std::size_t bytes_ = 0;
  std::uint64_t last_number_ = 0;
  std::deque<RecentRequest> recent_;
};

/// The histories of all tenants, each within limits of its own. Any thread may use it.
class RequestHistory {
 public:
  /// Beyond these, the one that has been quiet longest is forgotten.
  static constexpr std::size_t kMostTenants = 1024;

  const KeyedHash& keyed() const { return keyed_; }

  std::shared_ptr<TenantHistory> of(const std::string& tenant);

  /// Requests that are open go on with the old history, which nothing reads again.
  void forget(const std::string& tenant);

 private:
  struct Entry {
    std::shared_ptr<TenantHistory> history = std::make_shared<TenantHistory>();
    std::uint64_t last_use = 0;
  };

  const KeyedHash keyed_;
  std::mutex mutex_;
  std::map<std::string, Entry> tenants_;
  std::uint64_t uses_ = 0;
};

}  // namespace quire
