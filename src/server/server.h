#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "chat/generation.h"
#include "chat/media/picture_loader.h"
#include "chat/prompt_builder.h"
#include "engine/engine.h"
#include "server/api_keys.h"
#include "server/http/transport.h"
#include "server/origins.h"

namespace quire {

struct Service;

struct ServerOptions {
  std::string model_name;
  SamplingFlags sampling;
  std::optional<int> reasoning_budget;  ///< For requests that give none.
  ApiKeys keys;
  ApiKeys peer_key;  ///< At most one.
  Origins origins;
  http::Limits limits;
  media::PictureOptions pictures;
};

/// The HTTP API of one engine.
class Server {
 public:
  /// Starts to listen. `engine` and `prompter` must outlive the server. Throws Error(bad_setting).
  Server(Engine& engine, const Prompter& prompter, http::Listener& listener, ServerOptions options);
  ~Server();

  /// See http::Transport.
  void stop_on_signals(std::function<void()> on_signal) { transport_.stop_on_signals(std::move(on_signal)); }
  void run() { transport_.run(); }
  void stop() { transport_.stop(); }

 private:
  std::unique_ptr<Service> service_;
  http::Transport transport_;
};

}  // namespace quire
