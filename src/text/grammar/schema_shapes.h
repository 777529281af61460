#pragma once

#include <compare>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/decimal.h"
#include "text/grammar/description.h"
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

  /// The value must not satisfy the `not` of `owner`, or any branch of its `oneOf` but the chosen one.
  struct Rival {
    const Json* owner;
    std::optional<int> chosen;

    auto operator<=>(const Rival&) const = default;
  };

  unsigned types = kAnyType;
  std::optional<std::vector<const Json*>> values;  ///< From `enum` and `const`.
  Schemas parts;                                   ///< Those with keywords about some type, such as `items`.
  std::set<std::string_view> tags;                 ///< Optional keys that must be written, to tell it from its rivals.
  std::vector<Rival> rivals;
  std::vector<const Json*> excluded;  ///< Values that are not written, of a shape without `values`.
  unsigned free_types = kAnyType;     ///< Every value of these types has the shape, if it is among its `types`.

  static unsigned type_of(const Json& value);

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

  ShapeReader(SchemaDocument& document, const KeyOrder& key_order, Allowance& allowance)
      : document_(document), key_order_(key_order), allowance_(allowance) {}

  /// They have no rivals left, and only `values` that satisfy their other keywords.
  std::vector<Shape> shapes(const Schemas& schemas, unsigned types = Shape::kAnyType);

  /// Rules a value out, and says whether it could. It cannot for arrays and objects, or among most numbers.
  bool exclude(Shape& shape, const Json& value);

  /// The largest of a keyword such as `minItems`, and the smallest of one such as `maxItems`.
  int least(const Shape& shape, std::string_view keyword);
  std::optional<int> most(const Shape& shape, std::string_view keyword);

  /// The values of a keyword, in the parts that have it.
  std::vector<const Json*> gather(const Shape& shape, std::string_view keyword, Expect expect);

  NumberRange number_range(const Shape& shape);
  std::vector<Decimal> divisors(const Shape& shape);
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
  /// The schemas that a `not` or a `oneOf` sets against each other, which are numbered. Where they are many, a shape is
  /// compared only with those that an index cannot tell from it.
  struct Rivals {
    /// Lists each rival under what a value must have to satisfy it, or else among the `others`.
    struct Index {
      std::map<std::string, std::vector<int>, std::less<>> listed;
      std::vector<int> others;

      void add(int rival, const std::optional<std::vector<std::string>>& names);
      std::vector<int> find(const std::vector<std::string>& names) const;
    };

    Schemas schemas;
    std::vector<std::vector<Shape>> shapes;
    std::vector<unsigned> free_types;
    unsigned free_in_one = 0;  ///< The types that are free in at least one rival, and in at least two.
    unsigned free_in_two = 0;

    std::optional<std::string_view> discriminator;
    Index by_value;
    Index by_discriminator;  ///< These two are of the rivals that may be objects.
    Index by_required_key;
  };

  std::vector<Shape> expand(const Schemas& schemas);
  void restrict(std::vector<Shape>& shapes, const Json& schema);
  void restrict_by_own_keywords(std::vector<Shape>& shapes, const Json& schema);
  void restrict_values(Shape& shape, std::vector<const Json*> values);
  void branch(std::vector<Shape>& shapes, const Json& schema, std::string_view keyword);
  unsigned types_of(const Json& schema);
  void keep_valid_values(Shape& shape);

  bool are_equal(const Json& first, const Json& second);
  bool has_type_and_value(const Shape& shape, const Json& value);
  bool may_admit(const Shape& shape, const Json& value);

  // These are in schema_rivals.cpp.
  void keep_from_rivals(Shape& written, const Shape::Rival& rival);
  const Rivals& rivals_in(const Json& operand);
  void index_rivals(Rivals& rivals);
  std::optional<std::string_view> find_discriminator(const Rivals& rivals);
  std::optional<std::vector<std::string>> identities(std::span<const Shape> shapes);
  std::vector<int> possible_rivals(Shape& written, const Rivals& rivals);
  bool keep_values_apart(Shape& written, const Json& rival, const std::vector<Shape>& shapes);
  bool keep_apart(Shape& written, const Shape& rival);
  bool are_disjoint(const Shape& first, const Shape& second);
  bool has_only_named_keys(const Shape& shape);

  SchemaDocument& document_;
  const KeyOrder& key_order_;
  Allowance& allowance_;
  Schemas open_;  ///< Those that `restrict` is inside of.
  std::map<const Json*, Rivals> rivals_;
  std::size_t steps_comparing_ = 0;
};

}  // namespace quire::grammar
