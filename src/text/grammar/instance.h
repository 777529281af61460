#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"
#include "text/grammar/allowance.h"

namespace quire::grammar {

/// A JSON value as a schema sees it: numbers are exact, and keys have no order. Each function may throw Exhausted.
struct Instance {
  enum class Type { null, boolean, number, string, array, object };

  static constexpr std::size_t kMaxDepth = 256;

  Type type = Type::null;
  std::string text;               ///< A string's characters, or the spelling of another scalar.
  std::vector<Instance> items;    ///< An array's items, or an object's values.
  std::vector<std::string> keys;  ///< Of those values, sorted. Of two members with one key, the last is kept.

  /// Nothing if the text is not JSON.
  static std::optional<Instance> parse(std::string_view text, Allowance& allowance);
  static Instance of(const Json& value, Allowance& allowance);

  /// Rounds each number with a point or an exponent to a double, as most readers do. Says whether one changed.
  bool round_numbers();

  /// The position of an object's member.
  std::optional<std::size_t> find(std::string_view key) const;

  /// The same for equal values, such as 1 and 1.0, and for no others.
  std::string identity(Allowance& allowance) const;
};

inline std::string identity_of(const Json& value, Allowance& allowance) {
  return Instance::of(value, allowance).identity(allowance);
}

}  // namespace quire::grammar
