// One tenant's part of a model's cache, as the page shows it.

#include "base/hash.h"
#include "dialects/cache_report.h"
#include "dialects/resources/resources.h"

namespace quire::resources {
namespace {

/// A whole id would let anybody with the same key fetch a stored reply.
std::string_view short_id(std::string_view id) {
  constexpr std::size_t kHiddenDigits = 20;
  return id.substr(0, id.size() > kHiddenDigits ? id.size() - kHiddenDigits : 0);
}

void describe_pool(const TenantView& view, JsonWriter& json) {
  json.key("kinds").array([&] {
    for (const auto& share : view.shares) {
      json.object([&] {
        json.member("kind", share.kind).member("held_bytes", share.held_bytes);
        json.member("leased_bytes", share.leased_bytes).member("cached_bytes", share.cached_bytes);
        json.member("pinned_bytes", share.pinned_bytes);
      });
    }
  });
  json.key("conversations").array([&] {
    for (const auto& one : view.conversations) {
      json.object([&] {
        json.member("id", short_id(one.label)).member("tokens", one.tokens).member("shared_tokens", one.shared_tokens);
        json.member("shares_with", one.shared_tokens > 0 ? std::optional(short_id(one.shares_with)) : std::nullopt);
      });
    }
  });
}

void describe_open_requests(const TenantView& view, JsonWriter& json) {
  json.member("running", view.running).member("waiting", view.waiting);
  json.member("prompt_tokens", view.tally.prompt_tokens).member("cached_tokens", view.tally.cached_tokens);
  json.member("generated_tokens", view.tally.generated_tokens);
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

void describe_recent(std::span<const RecentRequest> requests, const std::string& model, JsonWriter& json) {
  json.key("recent").array([&] {
    for (const RecentRequest& request : requests) {
      if (request.model != model) continue;
      json.object([&] {
        json.member("id", short_id(request.id)).member("prompt_tokens", request.prompt_tokens);
        write_cache_miss(request.miss, json.member("cached_tokens", request.cached_tokens));
      });
    }
  });
}

}  // namespace

Resource get_cache_view(Pipeline& pipeline, const Call& call) {
  const ModelStatus model = pipeline.models.describe({call.model});
  TenantView view;
  std::size_t total_bytes = 0;
  std::size_t page_bytes = 0;
  for (const auto& loaded : pipeline.models.observe()) {
    if (loaded->model_name() != model.name) continue;
    Engine& engine = loaded->model().engine;
    view = engine.view(call.tenant);
    total_bytes = engine.info().cache_bytes;
    page_bytes = engine.info().bytes_per_token * kPageTokens;
  }
  const Digest tenant = TaggedHasher().add("page of", call.tenant).finish();
  return json_object([&](JsonWriter& json) {
    json.member("total_bytes", total_bytes).member("page_bytes", page_bytes);
    json.member("shared", pipeline.options.has_tenants).member("tenant", to_hex(std::span(tenant).first(8)));
    json.member("takes_images", model.card.sees_images).member("thinks", model.card.thinks);
    describe_pool(view, json);
    describe_open_requests(view, json);
    json.key("pins").array([&] {
      for (const PinStatus& pin : pipeline.pins.list(call.tenant)) {
        if (pin.model == model.name || std::ranges::count(model.adapters, pin.model) > 0) json.splice(pin.json());
      }
    });
    describe_recent(pipeline.history.of(call.tenant)->recent(), model.name, json);
  });
}

}  // namespace quire::resources
