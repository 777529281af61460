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
#include "server/budget.h"
#include "server/failure.h"
#include "server/generation.h"
#include "server/http/message.h"
#include "server/reply_writer.h"

namespace quire {

class Errands;
struct Service;

/// A request that has passed the checks of origin and key.
struct Call {
  const std::string& id;
  const std::string& tenant;
  std::string_view argument;  ///< What stood for `{id}` in the path.
  std::string_view body;
  std::string_view host;  ///< The header.
};

/// Text to generate, and the dialect to say it in.
struct ReplyPlan {
  std::vector<Prompt> prompts;
  GenerationOptions options;
  std::unique_ptr<ReplyWriter> writer;
};

using Result = std::variant<http::Response, Failure, ReplyPlan>;

/// The rest of a route's work, which may wait for long and so runs as an errand. It may outlive its call.
struct Deferred {
  Errands& errands;

  /// `files` is for what it loads. May throw Error.
  std::function<Result(Budget::Charge& files, const std::stop_token& stop)> finish;
};

using Answer = std::variant<Result, Deferred>;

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
  Answer (*handle)(Service&, const Call&);  ///< Runs on a worker thread, and may throw Error.
  std::string_view id_prefix = "req-";
  std::string_view prompt_field = "prompt";  ///< Its name for what the engine's errors call "prompt".
  Vendor vendor = Vendor::openai;
  Access access = Access::clients;
};

struct RouteMatch {
  const Route* route = nullptr;
  std::string_view argument;
};

/// The route of a path, whatever the method; no path has two.
RouteMatch find_route(std::string_view path);

}  // namespace quire
