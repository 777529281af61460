#pragma once

#include <ctime>
#include <functional>
#include <map>
#include <utility>

#include "dialects/pipeline/pipeline.h"
#include "server/api_keys.h"
#include "server/http/transport.h"
#include "server/metrics.h"
#include "server/origins.h"

namespace quire {

struct ServerOptions {
  PipelineOptions pipeline;
  ApiKeys keys;
  ApiKeys peer_key;  ///< At most one.
  Origins origins;
  http::Limits limits;
};

/// How to cancel each open request, by its tenant and id. Clients may give one id to several.
using OpenRequests = std::multimap<std::pair<std::string, std::string>, std::function<void()>>;

/// What all of a server's requests share. Any thread may use it, unless a member says otherwise.
struct Service {
  ModelRegistry& models;
  const ServerOptions options;
  const bool loopback_only;

  Metrics metrics;
  OpenRequests requests;  ///< Only for the I/O thread.
  Pipeline pipeline{models, options.pipeline};
};

}  // namespace quire
