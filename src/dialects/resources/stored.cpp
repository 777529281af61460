// Stored replies, by their ids.

#include "dialects/resources/resources.h"

namespace quire::resources {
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

Resource get_stored(const StoredKind& kind, Pipeline& pipeline, const Call& call) {
  if (!call.argument.starts_with(kind.id_prefix)) return not_stored(kind);
  std::optional<StoredResponse> stored = pipeline.responses.find(call.tenant, call.argument);
  if (!stored) return not_stored(kind);
  return std::move(stored->reply);
}

Resource delete_stored(const StoredKind& kind, Pipeline& pipeline, const Call& call) {
  if (!call.argument.starts_with(kind.id_prefix) || !pipeline.responses.erase(call.tenant, call.argument)) {
    return not_stored(kind);
  }
  return json_object([&](JsonWriter& json) {
    json.member("id", call.argument).member("object", kind.deleted_object).member("deleted", true);
  });
}

}  // namespace

Resource get_response(Pipeline& pipeline, const Call& call) {
  return get_stored(kStoredResponse, pipeline, call);
}

Resource delete_response(Pipeline& pipeline, const Call& call) {
  return delete_stored(kStoredResponse, pipeline, call);
}

Resource get_chat_completion(Pipeline& pipeline, const Call& call) {
  return get_stored(kStoredChat, pipeline, call);
}

Resource delete_chat_completion(Pipeline& pipeline, const Call& call) {
  return delete_stored(kStoredChat, pipeline, call);
}

}  // namespace quire::resources
