#include "server/server.h"

#include <utility>

#include "server/exchange.h"
#include "server/service.h"

namespace quire {

Server::Server(Engine& engine, const Prompter& prompter, http::Listener& listener, ServerOptions options)
    : service_(std::make_unique<Service>(engine, prompter, std::move(options), listener.is_loopback())),
      transport_(listener, service_->options.limits,
                 [this](const http::RequestHead& head) { return open_exchange(*service_, head); }) {
  for (const std::string& tenant : service_->options.keys.tenant_ids()) engine.enroll(tenant);
}

Server::~Server() {
  service_->workers.stop();  // They wake the transport's thread.
}

}  // namespace quire
