#include "server/routes.h"

#include <algorithm>
#include <array>
#include <vector>

#include <fmt/format.h>

#include "server/handlers/handlers.h"

namespace quire {
namespace {

using namespace handlers;

constexpr auto kHandledRoutes = std::to_array<Route>({
    {"GET", "/tokenizer_info", get_tokenizer_info, Access::clients, Pool::engine},
    {"GET", "/v1/models", get_models},
    {"GET", "/v1/models/{id}", get_model},
    {"GET", "/v1/responses/{id}", get_response, Access::clients, Pool::engine},
    {"DELETE", "/v1/responses/{id}", delete_response, Access::clients, Pool::engine},
    {"GET", "/v1/chat/completions/{id}", get_chat_completion, Access::clients, Pool::engine},
    {"DELETE", "/v1/chat/completions/{id}", delete_chat_completion, Access::clients, Pool::engine},
    {"GET", "/api/version", get_ollama_version},
    {"GET", "/api/tags", list_ollama_models},
    {"GET", "/api/ps", list_loaded_ollama_models},
    {"POST", "/api/show", show_ollama_model, Access::clients, Pool::compute},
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
    {"POST", "/v1/handovers/{id}/find", find_handover, Access::peers, Pool::engine},
    {"POST", "/v1/handovers/{id}/read", read_handover, Access::peers, Pool::engine},
    {"POST", "/v1/handovers/{id}/release", release_handover, Access::peers, Pool::engine},
});

/// The endpoints come first, so that none is taken for an id.
const std::vector<Route>& all_routes() {
  static const std::vector<Route> routes = [] {
    std::vector<Route> all;
    for (const auto& [path, endpoint] : endpoint_paths())
      all.push_back({.method = "POST", .pattern = path, .endpoint = endpoint});
    all.insert(all.end(), kHandledRoutes.begin(), kHandledRoutes.end());
    return all;
  }();
  return routes;
}

/// What stands for `{id}`, which is empty for a pattern without one.
std::optional<std::string_view> match_pattern(std::string_view pattern, std::string_view path) {
  constexpr std::string_view kArgument = "{id}";
  const std::size_t at = pattern.find(kArgument);
  if (at == std::string_view::npos) return path == pattern ? std::optional("") : std::nullopt;
  const std::string_view tail = pattern.substr(at + kArgument.size());
  if (path.size() <= at + tail.size() || !path.starts_with(pattern.substr(0, at)) || !path.ends_with(tail))
    return std::nullopt;
  const std::string_view argument = path.substr(at, path.size() - at - tail.size());
  const bool may_have_slash = pattern.starts_with("/v1/models/") || pattern.starts_with("/page/");
  return may_have_slash || argument.find('/') == std::string_view::npos ? std::optional(argument) : std::nullopt;
}

}  // namespace

RouteMatch find_route(std::string_view method, std::string_view path) {
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  RouteMatch match;
  for (const Route& route : all_routes()) {
    if (match.route != nullptr && route.pattern != match.route->pattern) continue;
    const std::optional<std::string_view> argument = match_pattern(route.pattern, path);
    if (!argument) continue;
    match.methods += fmt::format("{}{}", match.methods.empty() ? "" : ", ", route.method);
    match.argument = *argument;
    if (match.route == nullptr || route.method == method) match.route = &route;
  }
  return match;
}

std::string describe_unknown_route(std::string_view path) {
  const auto exists = [](std::string_view other) { return find_route("", other).route != nullptr; };
  std::string_view advice = "GET /openapi.json lists those that there are";
  if (exists("/v1" + std::string(path))) {
    advice = "an OpenAI client's base URL must end in /v1";
  } else if (path.starts_with("/v1/v1/") && exists(path.substr(3))) {
    advice = "an Anthropic client's base URL must not end in /v1";
  } else if (path.starts_with("/v1/") && exists(path.substr(3))) {
    advice = "this client's base URL must not end in /v1";
  } else if (path == "/api/pull") {
    advice = "a request never starts a download, so run `quire pull MODEL`, and serve that model";
  }
  return fmt::format("there is no route {:.120}; {}", path, advice);
}

}  // namespace quire
