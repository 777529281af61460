#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "text/grammar/regex.h"
#include "text/grammar/schema_index.h"

namespace quire::grammar {

/// A schema with its references followed, its patterns compiled and its lists of values hashed. Immutable. A look-up
/// gives null for what is malformed or elsewhere, and for what was left when the limit of work was reached.
class PreparedSchema {
 public:
  /// The schema must outlive it. What it spends is also spent from `whole`. May throw Interrupted.
  explicit PreparedSchema(const Json& root, Allowance* whole = nullptr);

  /// The schema of schemas, if a reference names that of a draft from the sixth on.
  static const PreparedSchema* metaschema(std::string_view reference);

  const Json& root() const { return root_; }
  const SchemaIndex* index() const { return index_ ? &*index_ : nullptr; }

  /// These take the value of `$ref` or a keyword like it, and of `enum` or `const`.
  const Json* target(const Json& reference) const;
  const std::unordered_set<std::string>* identities(const Json& values) const;

  const Regex* pattern(std::string_view text) const;
  const Regex* format(std::string_view name) const;

 private:
  using Regexes = std::unordered_map<std::string_view, std::optional<Regex>>;

  /// Gives the schema that the keyword refers to, if any.
  const Json* prepare(const Json& schema, std::string_view keyword, const Json& value, Allowance& allowance);

  const Json& root_;
  std::optional<SchemaIndex> index_;
  std::unordered_map<const Json*, const Json*> targets_;
  std::unordered_map<const Json*, std::unordered_set<std::string>> identities_;
  Regexes patterns_;
  Regexes formats_;
};

}  // namespace quire::grammar
