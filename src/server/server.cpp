#include "server/server.h"

#include <utility>

#include "server/exchange.h"
#include "server/service.h"

namespace quire {
namespace {

std::unique_ptr<Service> make_service(Engine& engine, const Prompter& prompter, const http::Listener& listener,
                                      ServerOptions options) {
  const Exposure exposure{.has_keys = !options.keys.empty(), .loopback_only = listener.is_loopback()};
  return std::unique_ptr<Service>(new Service{engine, prompter, std::move(options), exposure});
}

}  // namespace

Server::Server(Engine& engine, const Prompter& prompter, http::Listener& listener, ServerOptions options)
    : service_(make_service(engine, prompter, listener, std::move(options))),
      transport_(listener, service_->options.limits, [this](const http::RequestHead& head, Budget& budget) {
        return open_exchange(*service_, head, budget);
      }) {}

Server::~Server() = default;

}  // namespace quire
