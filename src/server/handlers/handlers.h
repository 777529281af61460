#pragma once

#include "dialects/reply_writer.h"
#include "server/routes.h"

// The routes that no dialect's endpoint answers. Each may throw Error.

namespace quire::handlers {

http::Response json_response(const auto& fill) {
  return {.body = json_object(fill)};
}

// page.cpp
Answer get_page(Service& service, const Call& call);
Answer get_openapi(Service& service, const Call& call);

// status.cpp
Answer get_health(Service& service, const Call& call);
Answer get_version(Service& service, const Call& call);
Answer get_metrics(Service& service, const Call& call);

// models.cpp
Answer get_models(Service& service, const Call& call);
Answer get_model(Service& service, const Call& call);
Answer get_tokenizer_info(Service& service, const Call& call);

// ollama.cpp
Answer get_ollama_version(Service& service, const Call& call);
Answer list_ollama_models(Service& service, const Call& call);
Answer list_loaded_ollama_models(Service& service, const Call& call);
Answer show_ollama_model(Service& service, const Call& call);

// cache.cpp
Answer get_cache_stats(Service& service, const Call& call);
Answer get_cache_view(Service& service, const Call& call);
Answer clear_cache(Service& service, const Call& call);
Answer find_handover(Service& service, const Call& call);
Answer read_handover(Service& service, const Call& call);
Answer release_handover(Service& service, const Call& call);

// requests.cpp
Answer cancel_request(Service& service, const Call& call);
Answer get_response(Service& service, const Call& call);
Answer delete_response(Service& service, const Call& call);
Answer get_chat_completion(Service& service, const Call& call);
Answer delete_chat_completion(Service& service, const Call& call);

}  // namespace quire::handlers
