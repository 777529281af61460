#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "server/failure.h"
#include "server/generation.h"
#include "server/http/message.h"
#include "server/reply_writer.h"

namespace quire {

struct Service;

/// A request that has passed the checks of origin and key.
struct Call {
  const std::string& id;
  const std::string& tenant;
  std::string_view argument;  ///< What stood for `{id}` in the path.
  std::string_view body;
};

/// Text to generate, and the dialect to say it in.
struct ReplyPlan {
  std::vector<Prompt> prompts;
  GenerationOptions options;
  std::unique_ptr<ReplyWriter> writer;
};

using Answer = std::variant<http::Response, Failure, ReplyPlan>;

struct Route {
  std::string_view method;
  std::string_view pattern;
  Answer (*handle)(Service&, const Call&);  ///< Runs on a worker thread, and may throw Error.
  std::string_view id_prefix = "req";
  std::string_view prompt_field = "prompt";  ///< Its name for what the engine's errors call "prompt".
  bool needs_key = true;
};

struct RouteMatch {
  const Route* route = nullptr;
  std::string_view argument;
};

/// The route of a path, whatever the method; no path has two.
RouteMatch find_route(std::string_view path);

}  // namespace quire
