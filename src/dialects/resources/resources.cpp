#include "dialects/resources/resources.h"

#include <array>

namespace quire {

std::span<const ResourceRoute> resource_routes() {
  using namespace resources;
  static constexpr auto kRoutes = std::to_array<ResourceRoute>({
      {"GET", "/tokenizer_info", get_tokenizer_info, Pool::engine},
      {"GET", "/v1/models", get_models},
      {"GET", "/v1/models/{id}", get_model},
      {"GET", "/v1/responses/{id}", get_response, Pool::engine},
      {"DELETE", "/v1/responses/{id}", delete_response, Pool::engine},
      {"GET", "/v1/chat/completions/{id}", get_chat_completion, Pool::engine},
      {"DELETE", "/v1/chat/completions/{id}", delete_chat_completion, Pool::engine},
      {"GET", "/api/version", get_ollama_version},
      {"GET", "/api/tags", list_ollama_models},
      {"GET", "/api/ps", list_loaded_ollama_models},
      {"POST", "/api/show", show_ollama_model, Pool::compute},
      {"GET", "/v1/cache/stats", get_cache_stats},
      {"GET", "/v1/cache/view", get_cache_view, Pool::engine},
      {"DELETE", "/v1/cache", clear_cache, Pool::engine},
      {"GET", "/v1/cache/pins", list_pins},
      {"DELETE", "/v1/cache/pins/{id}", delete_pin, Pool::engine},
  });
  return kRoutes;
}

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

}  // namespace quire
