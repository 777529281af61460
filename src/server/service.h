#pragma once

#include <atomic>
#include <ctime>
#include <utility>

#include "chat/prompt_builder.h"
#include "chat/runtime/memory_account.h"
#include "chat/runtime/workers.h"
#include "engine/engine.h"
#include "server/metrics.h"
#include "server/open_requests.h"
#include "server/server.h"

namespace quire {

/// What all of a server's requests share. Any thread may use it, unless a member says otherwise.
struct Service {
  Service(Engine& loaded, const Prompter& prompts, ServerOptions chosen, bool loopback_only)
      : engine(loaded),
        prompter(prompts),
        options(std::move(chosen)),
        exposure{.has_keys = !options.keys.empty(), .loopback_only = loopback_only} {}

  /// All at once, since a stage in one pool hands its request to another.
  ~Service() { workers.stop(); }

  Engine& engine;
  const Prompter& prompter;
  const ServerOptions options;
  const Exposure exposure;

  const Sampling sampling = default_sampling(options.sampling, engine.info().generation);
  const std::time_t started = system_clock().unix_time();
  Metrics metrics{options.model_name};
  OpenRequests requests;
  std::atomic<bool> warned_of_model_name = false;
  std::atomic<bool> warned_of_peer_key = false;
  media::PictureLoader pictures{engine.info().vision, options.pictures};
  MemoryBudget memory{options.limits.max_buffered};
  Workers workers;
};

}  // namespace quire
