#include "server/server.h"

#include <utility>

#include "server/exchange.h"
#include "server/service.h"

namespace quire {

Server::Server(Engine& engine, const Prompter& prompter, http::Listener& listener, ServerOptions options)
    : service_(std::make_unique<Service>(engine, prompter, std::move(options), listener.is_loopback())),
      transport_(listener, service_->options.limits, [this](const http::RequestHead& head, Budget& budget) {
        return open_exchange(*service_, head, budget);
      }) {}

Server::~Server() {
  // They use the transport's budget, and wake its thread.
  service_->downloads.stop();
  service_->decodings.stop();
  service_->looks.stop();
}

}  // namespace quire
