#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "dialects/pipeline/pipeline.h"
#include "dialects/reply_writer.h"

// The routes that generate nothing, and need no socket: models, the cache, pins and stored replies.

namespace quire {

/// What such a route gets of a request.
struct Call {
  std::string tenant;
  std::string argument;  ///< What stood for `{id}` in the path, decoded.
  std::string model;     ///< The query's `model`, or empty.
  std::string body;
};

/// JSON, or why there is none.
using Resource = std::variant<std::string, Failure>;

struct ResourceRoute {
  std::string_view method;
  std::string_view pattern;
  Resource (*handle)(Pipeline&, const Call&);  ///< May throw Error.
  std::optional<Pool> pool;                    ///< Where it must run, if it may wait or take long.
};

std::span<const ResourceRoute> resource_routes();

/// What stands for `{id}`, which is empty for a pattern without one; or nothing, for another path.
std::optional<std::string_view> match_pattern(std::string_view pattern, std::string_view path);

namespace resources {

// models.cpp
Resource get_models(Pipeline& pipeline, const Call& call);
Resource get_model(Pipeline& pipeline, const Call& call);
Resource get_tokenizer_info(Pipeline& pipeline, const Call& call);

// ollama.cpp
Resource get_ollama_version(Pipeline& pipeline, const Call& call);
Resource list_ollama_models(Pipeline& pipeline, const Call& call);
Resource list_loaded_ollama_models(Pipeline& pipeline, const Call& call);
Resource show_ollama_model(Pipeline& pipeline, const Call& call);

// cache.cpp
Resource get_cache_stats(Pipeline& pipeline, const Call& call);
Resource clear_cache(Pipeline& pipeline, const Call& call);
Resource list_pins(Pipeline& pipeline, const Call& call);
Resource delete_pin(Pipeline& pipeline, const Call& call);

// cache_view.cpp
Resource get_cache_view(Pipeline& pipeline, const Call& call);

// stored.cpp
Resource get_response(Pipeline& pipeline, const Call& call);
Resource delete_response(Pipeline& pipeline, const Call& call);
Resource get_chat_completion(Pipeline& pipeline, const Call& call);
Resource delete_chat_completion(Pipeline& pipeline, const Call& call);

}  // namespace resources
}  // namespace quire
