// How the process is.

#include "server/handlers/handlers.h"

namespace quire::handlers {

Answer get_health(Service& service, const Call& /*call*/) {
  for (const auto& loaded : service.models.observe()) {
    if (const auto fault = loaded->model().engine.fault()) return Failure{503, std::string(*fault)};
  }
  return json_response([](JsonWriter& json) { json.member("status", "ok"); });
}

Answer get_version(Service& /*service*/, const Call& /*call*/) {
  return json_response([](JsonWriter& json) { json.member("version", QUIRE_VERSION); });
}

Answer get_metrics(Service& service, const Call& /*call*/) {
  return http::Response{.content_type = "text/plain; version=0.0.4; charset=utf-8",
                        .body = service.metrics.render(service.pipeline)};
}

}  // namespace quire::handlers
