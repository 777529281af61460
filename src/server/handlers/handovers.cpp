// What other workers ask about handovers.

#include "server/handlers/handlers.h"

namespace quire::handlers {
namespace {

/// The peer does not name its model, but only one of those here can hold its handover.
Answer answer_peer(HandoverQuery query, Service& service, const Call& call) {
  Failure no_handover{404, "this worker holds no such handover", "id", "handover_not_found"};
  std::optional<Failure> refusal;
  for (const auto& loaded : service.models.observe()) {
    try {
      std::optional<std::string> answer = loaded->model().engine.answer_peer(query, call.argument, call.body);
      if (answer) return http::Response{.content_type = "application/octet-stream", .body = *std::move(answer)};
      if (!loaded->model().engine.info().is_text_encoder) return no_handover;
    } catch (const Error& error) {
      if (!refusal || error.kind() != ErrorKind::conflict) refusal = to_failure(error);
    }
  }
  return refusal.value_or(no_handover);
}

}  // namespace

Answer find_handover(Service& service, const Call& call) {
  return answer_peer(HandoverQuery::find, service, call);
}

Answer read_handover(Service& service, const Call& call) {
  return answer_peer(HandoverQuery::read, service, call);
}

Answer release_handover(Service& service, const Call& call) {
  return answer_peer(HandoverQuery::release, service, call);
}

}  // namespace quire::handlers
