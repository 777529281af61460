#pragma once

#include <string>

#include "dialects/fields/field.h"
#include "engine/engine_request.h"

namespace quire::responses {

struct EchoOptions {
  bool is_stored = false;
  bool open_responses = false;
};

/// The members with which a response repeats the settings of its request, as JSON. Throws Error(bad_request) for one
/// of the wrong type.
std::string echo_settings(const Field& body, const EngineRequest& request, EchoOptions options);

}  // namespace quire::responses
