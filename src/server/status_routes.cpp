#include "server/status_routes.h"

#include <fmt/chrono.h>

#include "server/embedded.h"
#include "server/service.h"

namespace quire::status_routes {
namespace {

/// The page runs only its own scripts, and reaches only this server.
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

std::string media_type_of(std::string_view file) {
  const std::string_view ending = file.substr(file.rfind('.') + 1);
  if (ending == "svg") return "image/svg+xml";
  if (ending == "json") return "application/json";
  return fmt::format("text/{}; charset=utf-8", ending == "js" ? "javascript" : ending);
}

Answer serve_file(std::string_view name) {
  const std::optional<std::string_view> content = embedded_file(name);
  if (!content) return Failure{404, "the page has no such file"};
  return http::Response{.content_type = media_type_of(name),
                        .headers = {{"Content-Security-Policy", kPagePolicy},
                                    {"Referrer-Policy", "same-origin"},
                                    {"Cache-Control", "no-cache"}},
                        .body = std::string(*content)};
}

void describe_view(const TenantView& view, JsonWriter& json) {
  json.member("running", view.running).member("waiting", view.waiting);
  json.member("prompt_tokens", view.tally.prompt_tokens).member("cached_tokens", view.tally.cached_tokens);
  json.member("generated_tokens", view.tally.generated_tokens);
  json.key("kinds").array([&] {
    for (const auto& share : view.shares) {
      json.object([&] {
        json.member("kind", share.kind).member("held_bytes", share.held_bytes);
        json.member("leased_bytes", share.leased_bytes).member("cached_bytes", share.cached_bytes);
      });
    }
  });
  json.key("requests").array([&] {
    for (const auto& sequence : view.sequences) {
      json.object([&] {
        json.member("id", sequence.label).member("state", sequence.is_running ? "running" : "waiting");
        json.member("prompt_tokens", sequence.prompt_tokens).member("computed_tokens", sequence.computed_tokens);
        json.member("generated_tokens", sequence.generated_tokens);
      });
    }
  });
}

/// OpenAI's members and then Anthropic's, since both have these routes.
void describe_model(const Service& service, JsonWriter& json) {
  json.member("id", service.options.model_name).member("object", "model").member("created", service.started);
  json.member("owned_by", "quire").member("max_model_len", service.engine.info().max_context);
  json.member("type", "model").member("display_name", service.options.model_name).member("lifecycle", "active");
  json.member("created_at", fmt::format("{:%FT%T}Z", fmt::gmtime(service.started)));
  json.member("max_input_tokens", service.engine.info().max_context);
}

}  // namespace

Answer model(Service& service, const Call& /*call*/) {
  return json_object([&](JsonWriter& json) { describe_model(service, json); });
}

Answer models(Service& service, const Call& /*call*/) {
  return json_object([&](JsonWriter& json) {
    json.member("object", "list").key("data").array([&] { json.object([&] { describe_model(service, json); }); });
    json.member("has_more", false);
  });
}

Answer health(Service& service, const Call& /*call*/) {
  if (!service.engine.healthy()) return Failure{503, "the engine is not making progress, or its GPU has failed"};
  return json_object([](JsonWriter& json) { json.member("status", "ok"); });
}

Answer version(Service& /*service*/, const Call& /*call*/) {
  return json_object([](JsonWriter& json) { json.member("version", QUIRE_VERSION); });
}

Answer metrics(Service& service, const Call& /*call*/) {
  ServerStats stats{service.pictures.stats(), service.memory.used_bytes(), service.workers[Pool::compute].waiting()};
  stats.pictures.waiting += service.workers[Pool::decoding].waiting();
  return http::Response{.content_type = "text/plain; version=0.0.4; charset=utf-8",
                        .body = service.metrics.render(service.engine.stats(), stats)};
}

Answer cache_stats(Service& service, const Call& /*call*/) {
  const EngineInfo& info = service.engine.info();
  const EngineStats stats = service.engine.stats();
  return json_object([&](JsonWriter& json) {
    json.member("total_bytes", stats.total_bytes).member("used_bytes", stats.used_bytes);
    json.member("cached_bytes", stats.cached_bytes).member("free_bytes", stats.free_bytes);
    json.member("checkpoints", stats.checkpoints).member("checkpoint_bytes", stats.checkpoint_bytes);
    json.member("running", stats.running).member("waiting", stats.waiting);
    json.member("weight_bytes", info.weight_bytes).member("bytes_per_token", info.bytes_per_token);
    json.member("steps", stats.steps).member("prompt_tokens", stats.prompt_tokens);
    json.member("cached_tokens", stats.cached_tokens).member("computed_tokens", stats.computed_tokens);
    json.member("generated_tokens", stats.generated_tokens).member("pauses", stats.pauses);
    json.member("drafted_tokens", stats.drafted_tokens).member("accepted_tokens", stats.accepted_tokens);
    json.member("evicted_bytes", stats.evicted_bytes).member("encoded_views", stats.encoded_views);
    json.member("pending_writes", stats.pending_writes).member("handovers", stats.handovers);
    json.key("tiers").object([&] {
      for (const TierStats& tier : stats.tiers) {
        json.key(tier.name).object([&] {
          json.member("read_bytes", tier.read_bytes).member("written_bytes", tier.written_bytes);
          json.member("failures", tier.failures).member("skipped_restores", tier.skipped_restores);
        });
      }
    });
  });
}

Answer clear_cache(Service& service, const Call& call) {
  service.pictures.forget(call.tenant);
  const ClearedCache cleared = service.engine.clear_cache(call.tenant);
  if (!cleared.tiers_cleared) {
    return Failure{503,
                   "your cached state is no longer used, but the disk or the store has yet to delete it; send the "
                   "request again until it succeeds",
                   {},
                   "tiers_not_cleared"};
  }
  return json_object([&](JsonWriter& json) { json.member("freed_bytes", cleared.freed_bytes); });
}

Answer cancel(Service& service, const Call& call) {
  if (!service.requests.cancel({call.tenant, call.argument})) {
    return Failure{404, "you have no open request with this id", "id", "request_not_found"};
  }
  return json_object([&](JsonWriter& json) { json.member("id", call.argument).member("cancelled", true); });
}

Answer cache_view(Service& service, const Call& call) {
  const EngineInfo& info = service.engine.info();
  return json_object([&](JsonWriter& json) {
    json.member("total_bytes", info.cache_bytes).member("page_bytes", info.bytes_per_token * kPageTokens);
    json.member("shared", !service.options.keys.empty()).member("takes_images", info.vision.has_value());
    describe_view(service.engine.view(call.tenant), json);
  });
}

Answer page(Service& /*service*/, const Call& call) {
  return serve_file(call.argument.empty() ? "index.html" : call.argument);
}

Answer openapi(Service& /*service*/, const Call& /*call*/) {
  return serve_file("openapi.json");
}

}  // namespace quire::status_routes
