#pragma once

#include <array>
#include <initializer_list>
#include <span>
#include <string_view>

#include "dialects/fields/field.h"

// Clients send the fields of the server that they were written for. One that would change a reply is either read as
// another spelling of ours, or refused here. These throw Error(bad_request), naming the field.

namespace quire {

struct Unsupported {
  std::string_view name;
  std::array<std::string_view, 2> harmless;  ///< The values, as JSON, that ask for nothing.
  std::string_view instead;                  ///< Our nearest field or flag, if there is one.
};

void refuse_unsupported(const Field& object, std::span<const Unsupported> table);

/// Those that no route which generates has. `penalises` is whether the request has a penalty on repeats.
void refuse_foreign_generation(const Field& body, bool penalises);

/// Those that no route which takes a chat has.
void refuse_foreign_chat(const Field& body);

/// The first of a field's spellings that is given, or else the first.
Field first_given(const Field& object, std::initializer_list<std::string_view> spellings);

}  // namespace quire
