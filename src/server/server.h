#pragma once

#include "server/service.h"

namespace quire {

/// The HTTP API of a registry's models.
class Server {
 public:
  /// Starts to listen. `models` must outlive the server. Throws Error(bad_setting).
  Server(ModelRegistry& models, http::Listener& listener, ServerOptions options);
  ~Server();

  /// See http::Transport.
  void stop_on_signals(std::function<void()> on_signal) { transport_.stop_on_signals(std::move(on_signal)); }
  void run() { transport_.run(); }
  void stop() { transport_.stop(); }

 private:
  Service service_;
  http::Transport transport_;
};

}  // namespace quire
