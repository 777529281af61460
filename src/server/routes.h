#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/json_writer.h"
#include "chat/generation.h"
#include "chat/runtime/workers.h"
#include "dialects/failure.h"
#include "dialects/reply_writer.h"
#include "server/http/message.h"

namespace quire {

struct Service;

/// A request that has passed the checks of origin and key.
struct Call {
  std::string id;
  std::string tenant;
  std::string argument;  ///< What stood for `{id}` in the path.
  std::string body;      ///< Kept only for the route's first stage.
  std::string host;      ///< The header.
};

/// Text to generate, and the dialect to say it in.
struct ReplyPlan {
  std::vector<Prompt> prompts;
  GenerationOptions options;
  std::unique_ptr<ReplyWriter> writer;
};

struct Deferred;
using Answer = std::variant<http::Response, Failure, ReplyPlan, Deferred>;

/// A further stage of a route's work.
struct Deferred {
  Pool pool = Pool::none;
  std::function<Answer(const std::stop_token& stop)> work;  ///< May throw Error.
};

/// `fill` writes the members.
http::Response json_object(const auto& fill) {
  JsonWriter json;
  json.object([&] { fill(json); });
  return {.body = json.take()};
}

/// Whose shape errors have.
enum class Vendor { openai, anthropic };

enum class Access { anyone, clients, peers };

struct Route {
  std::string_view method;
  std::string_view pattern;
  Answer (*handle)(Service&, const Call&);  ///< Its first stage, which may throw Error.
  std::string_view id_prefix = "req-";
  std::string_view prompt_field = "prompt";  ///< Its name for what the engine's errors call "prompt".
  Vendor vendor = Vendor::openai;
  Access access = Access::clients;
  Pool pool = Pool::compute;  ///< Where `handle` runs.
};

struct RouteMatch {
  const Route* route = nullptr;
  std::string_view argument;
};

/// The route of a path, whatever the method; no path has two.
RouteMatch find_route(std::string_view path);

}  // namespace quire
