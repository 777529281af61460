#pragma once

#include <atomic>
#include <ctime>
#include <utility>

#include "engine/engine.h"
#include "server/errands.h"
#include "server/metrics.h"
#include "server/open_generations.h"
#include "server/prompter.h"
#include "server/server.h"

namespace quire {

/// What all of a server's requests share. Any thread may use it.
struct Service {
  Service(Engine& loaded, const Prompter& prompts, ServerOptions chosen, bool loopback_only)
      : engine(loaded),
        prompter(prompts),
        options(std::move(chosen)),
        exposure{.has_keys = !options.keys.empty(), .loopback_only = loopback_only} {}

  Engine& engine;
  const Prompter& prompter;
  const ServerOptions options;
  const Exposure exposure;

  const Sampling sampling = default_sampling(options.sampling, engine.info().generation);
  const std::time_t started = system_clock().unix_time();
  Metrics metrics{options.model_name};
  OpenGenerations generations;
  std::atomic<bool> warned_of_model_name = false;
  std::atomic<bool> warned_of_peer_key = false;

  /// Requests that download are counted apart, so that slow hosts leave room for pictures that came as data.
  media::PictureLoader pictures{engine.info().vision, options.pictures};
  Errands downloads{64, "downloading images"};
  Errands decodings{256, "waiting to decode images"};
  Errands looks{64, "waiting to see the cache"};
};

}  // namespace quire
