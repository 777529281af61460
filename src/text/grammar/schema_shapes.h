#pragma once

#include <compare>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "text/grammar/number_texts.h"
#include "text/grammar/schema_document.h"

namespace quire::grammar {

/// Schemas that one value must all satisfy.
using Schemas = std::vector<const Json*>;

/// One way to satisfy some schemas: what is left once references are followed, and a branch of each `anyOf` and `oneOf`
/// is chosen.
struct Shape {
  enum Type : unsigned {
    kNull = 1,
    kBoolean = 2,
    kInteger = 4,
    kFraction = 8,
    kString = 16,
    kArray = 32,
    kObject = 64,
    kAnyType = 127,
  };

  /// The value must not satisfy `schema`, because of a keyword of `owner`.
  struct Rival {
    const Json* schema;
    const Json* owner;
    std::string_view keyword;

    auto operator<=>(const Rival&) const = default;
  };

  unsigned types = kAnyType;
  std::optional<std::vector<const Json*>> values;  ///< From `enum` and `const`.
  Schemas parts;                                   ///< Those with keywords about some type, such as `items`.
  std::set<std::string_view> tags;                 ///< Optional keys that must be written, to tell it from its rivals.
  std::vector<Rival> rivals;

  auto operator<=>(const Shape&) const = default;
};

/// The strings of a shape that has no `values`.
struct StringRules {
  std::vector<const Automaton*> patterns;
  int least = 0;
  std::optional<int> most;
};

/// Finds the shapes of schemas, and merges the keywords of each. It throws as the document does, and Exhausted.
class ShapeReader {
 public:
  using Expect = SchemaDocument::Expect;

  ShapeReader(SchemaDocument& document, Allowance& allowance) : document_(document), allowance_(allowance) {}

  /// They have no rivals left, and only `values` that satisfy their other keywords.
  std::vector<Shape> shapes(const Schemas& schemas);

  /// The largest of a keyword such as `minItems`, and the smallest of one such as `maxItems`.
  int least(const Shape& shape, std::string_view keyword);
  std::optional<int> most(const Shape& shape, std::string_view keyword);

  /// The values of a keyword, in the parts that have it.
  std::vector<const Json*> gather(const Shape& shape, std::string_view keyword, Expect expect);

  NumberRange number_range(const Shape& shape);
  StringRules string_rules(const Shape& shape);

  /// Whether a string or number satisfies the keywords for its type, and any value the shape's types and values.
  bool admits(const Shape& shape, const Json& value);

  /// The keys that are written in a fixed order, and those that must be.
  std::vector<std::string_view> named_keys(const Shape& shape);
  std::set<std::string_view> required_keys(const Shape& shape);

  /// Whether keys are written that no `properties` or `patternProperties` has. An object that lists its keys has no
  /// others unless it asks for them, though they would be valid: a model that is let invent keys seldom stops.
  bool takes_other_keys(const Shape& shape);

  /// What the value of a key must satisfy.
  Schemas member_schemas(const Shape& shape, std::string_view key);

 private:
  std::vector<Shape> expand(const Schemas& schemas);
  void restrict(std::vector<Shape>& shapes, const Json& schema);
  void restrict_by_own_keywords(std::vector<Shape>& shapes, const Json& schema);
  void restrict_values(Shape& shape, std::vector<const Json*> values);
  void branch(std::vector<Shape>& shapes, const Json& schema, std::string_view keyword);
  unsigned types_of(const Json& schema);
  void keep_valid_values(Shape& shape);

  bool has_type_and_value(const Shape& shape, const Json& value);
  bool may_admit(const Shape& shape, const Json& value);
  bool are_disjoint(const Shape& first, const Shape& second);
  bool keep_apart(Shape& written, const Shape& rival);

  SchemaDocument& document_;
  Allowance& allowance_;
  Schemas open_;  ///< Those that `restrict` is inside of.
};

}  // namespace quire::grammar
