// Requests by their ids: those that are open, and those whose replies are stored.

#include "server/handlers/handlers.h"

namespace quire::handlers {
namespace {

struct StoredKind {
  std::string_view id_prefix;
  std::string_view name;
  std::string_view deleted_object;
};

constexpr StoredKind kStoredResponse{"resp_", "response", "response"};
constexpr StoredKind kStoredChat{"chatcmpl-", "chat completion", "chat.completion.deleted"};

Failure not_stored(const StoredKind& kind) {
  return {404, fmt::format("you have no stored {} with this id; it may have expired, or had 'store' off", kind.name),
          "id", "not_found"};
}

Answer get_stored(const StoredKind& kind, Service& service, const Call& call) {
  if (!call.argument.starts_with(kind.id_prefix)) return not_stored(kind);
  std::optional<StoredResponse> stored = service.pipeline.responses.find(call.tenant, call.argument);
  if (!stored) return not_stored(kind);
  return http::Response{.body = std::move(stored->reply)};
}

Answer delete_stored(const StoredKind& kind, Service& service, const Call& call) {
  if (!call.argument.starts_with(kind.id_prefix) || !service.pipeline.responses.erase(call.tenant, call.argument)) {
    return not_stored(kind);
  }
  return json_response([&](JsonWriter& json) {
    json.member("id", call.argument).member("object", kind.deleted_object).member("deleted", true);
  });
}

}  // namespace

Answer cancel_request(Service& service, const Call& call) {
  const auto [first, last] = service.requests.equal_range({call.tenant, call.argument});
  if (first == last) return Failure{404, "you have no open request with this id", "id", "request_not_found"};
  for (auto request = first; request != last; ++request) request->second();
  return json_response([&](JsonWriter& json) { json.member("id", call.argument).member("cancelled", true); });
}

Answer get_response(Service& service, const Call& call) {
  return get_stored(kStoredResponse, service, call);
}

Answer delete_response(Service& service, const Call& call) {
  return delete_stored(kStoredResponse, service, call);
}

Answer get_chat_completion(Service& service, const Call& call) {
  return get_stored(kStoredChat, service, call);
}

Answer delete_chat_completion(Service& service, const Call& call) {
  return delete_stored(kStoredChat, service, call);
}

}  // namespace quire::handlers
