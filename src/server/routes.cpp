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
    {"GET", "/health", get_health, Access::anyone},
    {"GET", "/", get_page, Access::anyone},
    {"GET", "/page/{id}", get_page, Access::anyone},
    {"GET", "/openapi.json", get_openapi, Access::anyone},
    {"GET", "/version", get_version},
    {"GET", "/metrics", get_metrics},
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
    for (const ResourceRoute& route : resource_routes()) {
      all.push_back({.method = route.method, .pattern = route.pattern, .pool = route.pool, .resource = &route});
    }
    all.insert(all.end(), kHandledRoutes.begin(), kHandledRoutes.end());
    return all;
  }();
  return routes;
}

}  // namespace

Answer Route::answer(Service& service, const Call& call) const {
  if (resource == nullptr) return handle(service, call);
  Resource found = resource->handle(service.pipeline, call);
  if (auto* failure = std::get_if<Failure>(&found)) return std::move(*failure);
  return http::Response{.body = std::get<std::string>(std::move(found))};
}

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
