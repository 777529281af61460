#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "base/units.h"
#include "chat/chat_model.h"
#include "chat/runtime/memory_account.h"
#include "chat/runtime/worker_pool.h"

namespace quire {

struct PipelineOptions {
  std::string model_name;
  std::optional<int> reasoning_budget;                  ///< For requests that give none.
  std::size_t max_reply_size = std::size_t{256} << 20;  ///< Of a reply that is not streamed.
  std::size_t max_buffered = std::size_t{1} << 30;      ///< All that open requests hold, together.
  bool has_peer_key = false;                            ///< Without one, no state is handed over or pulled.
};

/// What all open requests to a model share, whether they came from a socket or a file. Any thread may use it.
struct Pipeline {
  /// Throws Error(bad_request), naming `field`, for a reply past `max_reply_size`.
  void limit_reply(std::size_t bytes, const char* field = "") const {
    if (bytes <= options.max_reply_size) return;
    throw Error(ErrorKind::bad_request,
                fmt::format("the reply is larger than the limit of {} (--max-reply-size); stream it, or ask for less",
                            format_size(options.max_reply_size)),
                field);
  }

  ChatModel& model;
  const PipelineOptions options;
  std::atomic<bool> warned_of_model_name = false;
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
};

}  // namespace quire
