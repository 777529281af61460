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

/// Whose shape errors have.
enum class Vendor { openai, anthropic, ollama };

std::string error_body(const Failure& failure, Vendor vendor, std::string_view request_id);

}  // namespace quire
