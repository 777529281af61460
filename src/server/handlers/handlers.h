#pragma once

#include "dialects/reply_writer.h"
#include "server/routes.h"

// The routes that only a server has. Each may throw Error.

namespace quire::handlers {

http::Response json_response(const auto& fill) {
  return {.body = json_object(fill)};
}

// page.cpp
Answer get_page(Service& service, const Call& call);
Answer get_openapi(Service& service, const Call& call);

// status.cpp
Answer get_health(Service& service, const Call& call);
Answer get_version(Service& service, const Call& call);
Answer get_metrics(Service& service, const Call& call);

// handovers.cpp
Answer find_handover(Service& service, const Call& call);
Answer read_handover(Service& service, const Call& call);
Answer release_handover(Service& service, const Call& call);

// requests.cpp
Answer cancel_request(Service& service, const Call& call);

}  // namespace quire::handlers
