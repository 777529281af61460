#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dialects/endpoints.h"

namespace quire::responses {

/// A message need not say that it is one, nor need a reference.
std::string type_of(const Field& item);

/// The items of a request: all of those behind its `previous_response_id`, and then its own, with stored items in place
/// of references. It may wait for the disk. Throws Error(not_found or bad_request) for what is not stored.
std::vector<Field> read_history(const Field& body, const ReadContext& context);

/// An output item's id holds its response's, so a reference finds it without an index.
std::string item_id(std::string_view prefix, std::string_view response_id, int index);

}  // namespace quire::responses
