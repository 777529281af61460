#pragma once

#include <array>
#include <cstddef>

#include "formats/json.h"

namespace quire::grammar {

/// Where a model spells a value as Python does, and not as JSON.
struct LiteralStyle {
  bool python_booleans = false;  ///< `True` and `False`.
  bool python_null = false;      ///< `None`.
  bool single_quotes = false;    ///< A string may have either kind.

  /// The word for true, false or null.
  const char* word_for(const Json& value) const;
};

enum class JsonType { string, number, boolean, null, array, object };

JsonType type_of(const Json& value);

/// One item for each JsonType.
template <typename Item>
struct ByType {
  Item& operator[](JsonType type) { return items[static_cast<std::size_t>(type)]; }
  const Item& operator[](JsonType type) const { return items[static_cast<std::size_t>(type)]; }

  std::array<Item, 6> items{};
};

}  // namespace quire::grammar
