#pragma once

#include <atomic>
#include <ctime>
#include <optional>
#include <string>

#include "base/units.h"
#include "chat/chat_model.h"
#include "chat/misses/request_history.h"
#include "chat/models/model_registry.h"
#include "chat/runtime/memory_account.h"
#include "chat/runtime/worker_pool.h"
#include "dialects/pins/pin_registry.h"
#include "dialects/store/response_store.h"

namespace quire {

struct PipelineOptions {
  static constexpr std::size_t kResponseBytesInMemory = std::size_t{64} << 20;
  static constexpr std::size_t kResponseBytesOnDisk = std::size_t{256} << 20;

  /// Has stored responses and pins lie where the models' caches do.
  void store_beside(const TierOptions& tiers) {
    has_tiers = tiers.cache_dir || tiers.cache_store;
    stored.cache_dir = tiers.cache_dir;
    stored.size = tiers.cache_dir ? kResponseBytesOnDisk : kResponseBytesInMemory;
  }

  /// For requests that give none.
  std::optional<int> reasoning_budget;
  std::optional<int> max_tokens;

  ResponseStoreOptions stored;
  bool open_responses = false;
  std::size_t max_reply_size = std::size_t{256} << 20;  ///< Of a reply that is not streamed.
  std::size_t max_buffered = std::size_t{1} << 30;      ///< All that open requests hold, together.
  bool has_peer_key = false;                            ///< Without one, no state is handed over or pulled.
  bool has_tiers = false;                               ///< Models keep their caches on a disk or in a store too.
  bool has_tenants = false;
};

/// What all open requests share, whether they came from a socket or a file. Any thread may use it.
struct Pipeline {
  /// Throws Error(bad_request), naming `field`, for a reply past `max_reply_size`.
  void limit_reply(std::size_t bytes, const char* field = "") const {
    if (bytes <= options.max_reply_size) return;
    throw Error(ErrorKind::bad_request,
                fmt::format("the reply is larger than the limit of {} (--max-reply-size); stream it, or ask for less",
                            format_size(options.max_reply_size)),
                field);
  }

  ModelRegistry& models;
  const PipelineOptions options;
  const std::time_t started = system_clock().unix_time();
  ResponseStore responses{options.stored};
  RequestHistory history;
  PinRegistry pins{models, history, options.stored.cache_dir};
  std::atomic<bool> warned_of_peer_key = false;
  MemoryBudget memory{options.max_buffered};
  Workers workers;
};

/// A request that has been received whole.
struct Submission {
  std::shared_ptr<MemoryAccount> memory;  ///< Has been charged for the body.
  std::string body;
  std::string id;
  std::string tenant;
  std::string host;            ///< How its sender reached this worker, for a handover.
  std::function<void()> wake;  ///< Is called, on any thread, when there may be more of the reply.

  /// Is set to the registry's name of the request's model, once a worker has found that.
  std::shared_ptr<std::atomic<const std::string*>> model_name = std::make_shared<std::atomic<const std::string*>>();
};

}  // namespace quire
