#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "dialects/endpoints.h"
#include "dialects/resources/resources.h"
#include "server/service.h"

namespace quire {

using Answer = std::variant<http::Response, Failure>;

enum class Access { anyone, clients, peers };

/// Is answered by a dialect's endpoint, as a resource, or else by a handler of the server's own.
struct Route {
  /// For the last two. May throw Error.
  Answer answer(Service& service, const Call& call) const;

  std::string_view method;
  std::string_view pattern;
  Answer (*handle)(Service&, const Call&) = nullptr;
  Access access = Access::clients;
  std::optional<Pool> pool;  ///< Where `answer` runs. Without one it runs on the I/O thread, so it must not wait.
  const Endpoint* endpoint = nullptr;
  const ResourceRoute* resource = nullptr;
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
