#include "server/routes.h"

#include <array>
#include <map>

#include <fmt/chrono.h>

namespace quire {
namespace {

http::Response json_response(const auto& fill) {
  return {.body = json_object(fill)};
}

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
  // The files of page/, and openapi.json, by their names.
  static const std::map<std::string_view, std::string_view> files{
#include "embedded_files.inc"
  };
  const auto file = files.find(name);
  if (file == files.end()) return Failure{404, "the page has no such file"};
  return http::Response{.content_type = media_type_of(name),
                        .headers = {{"Content-Security-Policy", kPagePolicy},
                                    {"Referrer-Policy", "same-origin"},
                                    {"Cache-Control", "no-cache"}},
                        .body = std::string(file->second)};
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
  json.member("id", service.options.pipeline.model_name).member("object", "model").member("created", service.started);
  json.member("owned_by", "quire").member("max_model_len", service.model.engine.info().max_context);
  json.member("type", "model")
      .member("display_name", service.options.pipeline.model_name)
      .member("lifecycle", "active");
  json.member("created_at", fmt::format("{:%FT%T}Z", fmt::gmtime(service.started)));
  json.member("max_input_tokens", service.model.engine.info().max_context);
}

Answer get_model(Service& service, const Call& /*call*/) {
  return json_response([&](JsonWriter& json) { describe_model(service, json); });
}

Answer get_models(Service& service, const Call& /*call*/) {
  return json_response([&](JsonWriter& json) {
    json.member("object", "list").key("data").array([&] { json.object([&] { describe_model(service, json); }); });
    json.member("has_more", false);
  });
}

Answer get_health(Service& service, const Call& /*call*/) {
  if (const auto fault = service.model.engine.fault()) return Failure{503, std::string(*fault)};
  return json_response([](JsonWriter& json) { json.member("status", "ok"); });
}

Answer get_version(Service& /*service*/, const Call& /*call*/) {
  return json_response([](JsonWriter& json) { json.member("version", QUIRE_VERSION); });
}

Answer get_metrics(Service& service, const Call& /*call*/) {
  return http::Response{.content_type = "text/plain; version=0.0.4; charset=utf-8",
                        .body = service.metrics.render(service.pipeline)};
}

void describe_weights(const WeightUsage& weights, JsonWriter& json) {
  json.member("gpu_weight_bytes", weights.gpu_bytes).member("host_weight_bytes", weights.host_bytes);
  json.member("loading_weight_bytes", weights.loading_bytes).member("read_weight_bytes", weights.read_bytes);
  json.member("uploaded_weight_bytes", weights.upload_bytes).member("gpu_expert_uses", weights.gpu_experts);
  json.member("host_expert_uses", weights.host_experts).member("file_expert_uses", weights.file_experts);
}

Answer get_cache_stats(Service& service, const Call& /*call*/) {
  const EngineInfo& info = service.model.engine.info();
  const EngineStats stats = service.model.engine.stats();
  return json_response([&](JsonWriter& json) {
    json.member("total_bytes", stats.total_bytes).member("used_bytes", stats.used_bytes);
    json.member("cached_bytes", stats.cached_bytes).member("free_bytes", stats.free_bytes);
    json.member("checkpoints", stats.checkpoints).member("checkpoint_bytes", stats.checkpoint_bytes);
    json.member("draft_bytes", stats.draft_bytes);
    json.member("running", stats.running).member("waiting", stats.waiting);
    json.member("weight_bytes", info.weight_bytes).member("bytes_per_token", info.bytes_per_token);
    json.member("steps", stats.steps).member("prompt_tokens", stats.prompt_tokens);
    json.member("cached_tokens", stats.cached_tokens).member("computed_tokens", stats.computed_tokens);
    json.member("generated_tokens", stats.generated_tokens).member("pauses", stats.preemptions);
    json.member("drafted_tokens", stats.drafted_tokens).member("accepted_tokens", stats.accepted_tokens);
    json.member("evicted_bytes", stats.evicted_bytes).member("encoded_views", stats.encoded_tiles);
    json.member("pending_writes", stats.pending_writes).member("handovers", stats.handovers);
    json.member("failed_steps", stats.failed_steps);
    describe_weights(stats.weights, json);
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
  service.model.images.forget(call.tenant);
  const ClearedCache cleared = service.model.engine.clear_cache(call.tenant);
  if (!cleared.tiers_cleared) {
    return Failure{503,
                   "your cached state is no longer used, but the disk or the store has yet to delete it; send the "
                   "request again until it succeeds",
                   {},
                   "tiers_not_cleared"};
  }
  return json_response([&](JsonWriter& json) { json.member("freed_bytes", cleared.freed_bytes); });
}

Answer cancel_request(Service& service, const Call& call) {
  const auto [first, last] = service.requests.equal_range({call.tenant, call.argument});
  if (first == last) return Failure{404, "you have no open request with this id", "id", "request_not_found"};
  for (auto request = first; request != last; ++request) request->second();
  return json_response([&](JsonWriter& json) { json.member("id", call.argument).member("cancelled", true); });
}

Answer get_cache_view(Service& service, const Call& call) {
  const EngineInfo& info = service.model.engine.info();
  return json_response([&](JsonWriter& json) {
    json.member("total_bytes", info.cache_bytes).member("page_bytes", info.bytes_per_token * kPageTokens);
    json.member("shared", !service.options.keys.empty()).member("takes_images", info.vision.has_value());
    describe_view(service.model.engine.view(call.tenant), json);
  });
}

Answer get_page(Service& /*service*/, const Call& call) {
  return serve_file(call.argument.empty() ? "index.html" : call.argument);
}

Answer get_openapi(Service& /*service*/, const Call& /*call*/) {
  return serve_file("openapi.json");
}

Answer get_tokenizer_info(Service& service, const Call& /*call*/) {
  const EngineInfo& info = service.model.engine.info();
  std::map<std::string, std::string> members = info.generation.named_tokens;
  if (!info.generation.end_tokens.empty()) {
    members.emplace("eos_token", service.model.engine.tokenizer().bytes(info.generation.end_tokens.front()));
  }
  if (const auto& chat_template = service.model.prompt_builder.chat_template())
    members["chat_template"] = chat_template->source();
  return json_response([&](JsonWriter& json) {
    json.member("tokenizer_class", "PreTrainedTokenizerFast").member("model_max_length", info.max_context);
    for (const auto& [name, text] : members) json.member(name, text);
  });
}

template <HandoverQuery kQuery>
Answer answer_peer(Service& service, const Call& call) {
  std::optional<std::string> answer = service.model.engine.answer_peer(kQuery, call.argument, call.body);
  if (!answer) return Failure{404, "this worker holds no such handover", "id", "handover_not_found"};
  return http::Response{.content_type = "application/octet-stream", .body = *std::move(answer)};
}

constexpr Route endpoint_route(std::string_view pattern, const Endpoint& endpoint) {
  return {.method = "POST", .pattern = pattern, .endpoint = &endpoint};
}

constexpr auto kRoutes = std::to_array<Route>({
    endpoint_route("/v1/chat/completions", openai::kChatCompletions),
    endpoint_route("/v1/completions", openai::kCompletions),
    endpoint_route("/v1/messages", anthropic::kMessages),
    endpoint_route("/v1/messages/count_tokens", anthropic::kCountTokens),
    endpoint_route("/v1/responses", responses::kResponses),
    endpoint_route("/v1/responses/input_tokens", responses::kInputTokens),
    endpoint_route("/tokenize", openai::kTokenize),
    endpoint_route("/detokenize", openai::kDetokenize),
    {"GET", "/tokenizer_info", get_tokenizer_info, Access::clients, Pool::compute},
    {"GET", "/v1/models", get_models},
    {"GET", "/v1/models/{id}", get_model},
    {"GET", "/health", get_health, Access::anyone},
    {"GET", "/", get_page, Access::anyone},
    {"GET", "/page/{id}", get_page, Access::anyone},
    {"GET", "/openapi.json", get_openapi, Access::anyone},
    {"GET", "/version", get_version},
    {"GET", "/metrics", get_metrics},
    {"GET", "/v1/cache/stats", get_cache_stats},
    {"GET", "/v1/cache/view", get_cache_view, Access::clients, Pool::engine},
    {"DELETE", "/v1/cache", clear_cache, Access::clients, Pool::engine},
    {"POST", "/v1/requests/{id}/cancel", cancel_request},
    {"POST", "/v1/handovers/{id}/find", answer_peer<HandoverQuery::find>, Access::peers, Pool::engine},
    {"POST", "/v1/handovers/{id}/read", answer_peer<HandoverQuery::read>, Access::peers, Pool::engine},
    {"POST", "/v1/handovers/{id}/release", answer_peer<HandoverQuery::release>, Access::peers, Pool::engine},
});

}  // namespace

RouteMatch find_route(std::string_view path) {
  constexpr std::string_view kArgument = "{id}";
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  for (const Route& route : kRoutes) {
    const std::size_t at = route.pattern.find(kArgument);
    if (at == std::string_view::npos) {
      if (path == route.pattern) return {&route};
      continue;
    }
    const std::string_view tail = route.pattern.substr(at + kArgument.size());
    if (path.size() > at + tail.size() && path.starts_with(route.pattern.substr(0, at)) && path.ends_with(tail)) {
      return {&route, path.substr(at, path.size() - at - tail.size())};
    }
  }
  return {};
}

}  // namespace quire
