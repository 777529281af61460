#pragma once

#include <string>

#include "base/error.h"

namespace quire {

/// Why a request is not answered, before a dialect gives it a shape.
struct Failure {
  int status = 500;
  std::string message;
  std::string field;  ///< The request field at fault, or empty.
  std::string code;   ///< For programs, such as "context_length_exceeded"; or empty.
};

Failure to_failure(const Error& error);

/// nginx's status for a client that left before its reply ended.
inline constexpr int kClientLeft = 499;

/// For a request that was cancelled before it reached the engine.
inline Failure cancelled_early() {
  return {kClientLeft, "the request was cancelled before its reply began", {}, "request_cancelled"};
}

/// Whose shape errors have.
enum class Vendor { openai, anthropic, ollama };

std::string error_body(const Failure& failure, Vendor vendor, std::string_view request_id);

}  // namespace quire
