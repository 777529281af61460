#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "dialects/endpoints.h"
#include "server/service.h"

namespace quire {

/// What a route's handler gets of a request that has passed the checks of origin and key.
struct Call {
  std::string tenant;
  std::string argument;  ///< What stood for `{id}` in the path, decoded.
  std::string model;     ///< The query's `model`, or empty.
  std::string body;
};

using Answer = std::variant<http::Response, Failure>;

enum class Access { anyone, clients, peers };

/// Is answered by a dialect's endpoint, or else by a handler of the server's own.
struct Route {
  std::string_view method;
  std::string_view pattern;
  Answer (*handle)(Service&, const Call&) = nullptr;  ///< May throw Error.
  Access access = Access::clients;
  std::optional<Pool> pool;  ///< Where `handle` runs. Without one it runs on the I/O thread, so it must not wait.
  const Endpoint* endpoint = nullptr;
};

struct RouteMatch {
  const Route* route = nullptr;
  std::string_view argument;
  std::string methods;  ///< All that the path takes, as the header Allow lists them.
};

/// The path's route for this method, or else its first.
RouteMatch find_route(std::string_view method, std::string_view path);

/// Says that there is no such route, and what the likely mistake is.
std::string describe_unknown_route(std::string_view path);

}  // namespace quire
