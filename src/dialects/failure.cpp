#include "dialects/failure.h"

#include "dialects/anthropic/reply.h"
#include "dialects/ollama/reply.h"
#include "dialects/openai/reply.h"

namespace quire {

Failure to_failure(const Error& error) {
  switch (error.kind()) {
    case ErrorKind::bad_request:
      return {400, error.what(), error.field()};
    case ErrorKind::context_length:
      return {400, error.what(), error.field(), "context_length_exceeded"};
    case ErrorKind::not_found:
      if (error.field() == "previous_response_id")
        return {400, error.what(), error.field(), "previous_response_not_found"};
      return {404, error.what(), error.field(), error.field() == "model" ? "model_not_found" : "not_found"};
    case ErrorKind::conflict:
      return {409, error.what()};
    case ErrorKind::queue_full:
      return {429, error.what(), {}, "queue_full"};
    case ErrorKind::unavailable:
      return {503, error.what()};
    default:
      return {500, error.what()};
  }
}

std::string error_body(const Failure& failure, Vendor vendor, std::string_view request_id) {
  if (vendor == Vendor::ollama) return ollama::error_body(failure);
  return vendor == Vendor::anthropic ? anthropic::error_body(failure, request_id) : openai::error_body(failure);
}

}  // namespace quire
