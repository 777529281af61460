#pragma once

#include <string>
#include <string_view>

#include "dialects/fields/field.h"
#include "engine/request.h"

// vLLM's `kv_transfer_params`: a router asks one worker to prefill, and passes what that answers on to another.

namespace quire {

/// Throws Error(bad_request) for a member of the wrong type.
void read_handover(const Field& parameters, Request& request);

/// The member of the prefiller's reply, as JSON. `host` is the request's header of that name.
std::string describe_handover(std::string_view request_id, std::string_view host, bool is_held);

}  // namespace quire
