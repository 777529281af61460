// Open requests, by their ids.

#include "server/handlers/handlers.h"

namespace quire::handlers {

Answer cancel_request(Service& service, const Call& call) {
  const auto [first, last] = service.requests.equal_range({call.tenant, call.argument});
  if (first == last) return Failure{404, "you have no open request with this id", "id", "request_not_found"};
  for (auto request = first; request != last; ++request) request->second();
  return json_response([&](JsonWriter& json) { json.member("id", call.argument).member("cancelled", true); });
}

}  // namespace quire::handlers
