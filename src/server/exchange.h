#pragma once

#include <memory>

#include "server/http/transport.h"

namespace quire {

struct Service;

/// Takes one request from its head to its log line: checks who sent it, runs its route, and relays what is generated.
/// The arguments must outlive it.
std::unique_ptr<http::Exchange> open_exchange(Service& service, const http::RequestHead& head);

}  // namespace quire
