#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "formats/json.h"
#include "text/grammar/evaluation.h"
#include "text/grammar/pattern.h"
#include "text/grammar/rule.h"

namespace quire::grammar {

/// Reads the keywords of a schema and of those inside it. A keyword whose value is of the wrong kind throws
/// Error(bad_request), with its place.
class SchemaDocument {
 public:
  enum class Expect { anything, string, number, array, object, schema };

  SchemaDocument(const Json& root, const SchemaOptions& options, Allowance& allowance);

  const Json& root() const { return root_; }

  /// Null if `schema` lacks the keyword. One that is null counts as absent, unless anything is expected.
  const Json* find(const Json& schema, std::string_view keyword, Expect expect);

  /// A member of any object, in constant time. Null if there is none.
  const Json* member(const Json& object, std::string_view name) { return index_.member(object, name, allowance_); }

  /// A keyword such as `minItems`.
  std::optional<int> count(const Json& schema, std::string_view keyword);

  /// What the schema's `$ref` points to. Null if it has none, or one that cannot be enforced.
  const Json* referent(const Json& schema);

  /// The texts with a match of `pattern`, which that keyword gave. Null if it cannot be enforced.
  const Automaton* pattern(const Json& schema, std::string_view keyword, const std::string& pattern,
                           Matching matching = Matching::surely);

  /// Throws unless `value`, which that keyword gave, is an object or a Boolean.
  const Json* as_schema(const Json& value, const Json& schema, std::string_view keyword) const;

  /// Whether a value satisfies one of the document's schemas.
  Verdict::Kind judge(const Json& schema, const Json& value);

  /// Throws if the schema is strict. Otherwise the keyword is left to the check.
  void cannot_enforce(const Json& schema, std::string_view keyword, std::string_view reason = {});

  /// Whether some keyword was left to the check.
  bool needs_check() const { return needs_check_; }

  [[noreturn]] void malformed(const Json& schema, std::string_view keyword, std::string_view reason) const;

 private:
  const Json& root_;
  const SchemaOptions& options_;
  Allowance& allowance_;
  SchemaIndex index_;
  std::optional<PreparedSchema> prepared_;  ///< Made when first needed.
  bool needs_check_ = false;
  std::map<std::pair<std::string, Matching>, std::optional<Automaton>> patterns_;
};

}  // namespace quire::grammar
