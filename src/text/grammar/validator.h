#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "formats/json.h"

namespace quire::grammar {

/// Why a value cannot be called valid.
struct Violation {
  std::string keyword;       ///< Such as "contains". Empty if the text cannot be read as JSON.
  std::string schema_place;  ///< Of the schema that has the keyword, such as "#/properties/tags".
  std::string value_place;   ///< Such as "#/tags".
  std::string doubt;         ///< If not empty, the keyword could not be checked, for this reason.

  /// Completes "the value ...", as in "breaks 'contains' at #/properties/tags (at #/tags in the value)".
  std::string message() const;
};

class PreparedSchema;

/// Checks whole values against a JSON Schema: draft 2020-12, and the spellings of drafts 4 to 2019-09. It is immutable
/// and cheap to copy, and any thread may use it.
class Validator {
 public:
  /// Takes time in proportion to the schema, and may throw Interrupted. It refuses no schema: a keyword that cannot be
  /// checked is a Violation of each value that depends on it.
  explicit Validator(std::shared_ptr<const Json> schema);

  /// Nothing if `text` is JSON that satisfies the schema, with its numbers exact and also as doubles. A usual value
  /// takes microseconds, and none more than about a tenth of a second.
  std::optional<Violation> check(std::string_view text) const;

 private:
  std::shared_ptr<const Json> root_;
  std::shared_ptr<const PreparedSchema> schema_;
};

}  // namespace quire::grammar
