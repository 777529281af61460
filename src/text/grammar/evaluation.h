#pragma once

#include <string_view>
#include <vector>

#include "text/grammar/instance.h"
#include "text/grammar/prepared_schema.h"

namespace quire::grammar {

/// Whether a value satisfies a schema. One that is in doubt leaves `not` in doubt too, but not an `anyOf` that another
/// branch satisfies.
struct Verdict {
  enum class Kind { valid, in_doubt, invalid };

  Kind kind = Kind::valid;
  const char* doubt = "";
  const Json* schema = nullptr;  ///< The next three say where it was decided, unless it is valid.
  std::string_view keyword;
  const Instance* value = nullptr;

  bool is_valid() const { return kind == Kind::valid; }
  bool is_invalid() const { return kind == Kind::invalid; }

  static Verdict of(bool holds) { return {holds ? Kind::valid : Kind::invalid}; }
  static Verdict unknown(const char* doubt) { return {Kind::in_doubt, doubt}; }
  static Verdict malformed() { return unknown("it is malformed"); }

  /// Keeps the first of the worst, and says whether there is still a reason to go on.
  bool add(const Verdict& other) {
    if (other.kind > kind) *this = other;
    return !is_invalid();
  }
};

/// Applies the schemas of one document to a value. Each keyword is a function, which sees only values of its type.
class Evaluation {
 public:
  Evaluation(const PreparedSchema& document, Allowance& allowance) : document_(document), allowance_(allowance) {}

  /// It is in doubt if the allowance runs out. It points into the schema and the value.
  Verdict run(const Json& schema, const Instance& value);

 private:
  /// For each item or member of a value, whether a keyword has dealt with it. Kept only for `unevaluated...`.
  using Marks = std::vector<bool>;

  struct Use {
    const Json& schema;
    std::string_view keyword;
    const Json& operand;
    const Instance& value;
    Marks* marks;
  };
  struct Keyword;

  static const Keyword* find_keyword(std::string_view name);
  static const Json* sibling(const Use& use, const char* keyword);

  Verdict evaluate(const Json& schema, const Instance& value, Marks* marks = nullptr);
  Verdict apply_keywords(const Json& schema, const Instance& value, Marks* marks);
  Verdict evaluate_item(const Use& use, const Json& schema, std::size_t at);

  // Keywords that apply schemas, in evaluation.cpp.
  Verdict reference(const Use& use);
  Verdict all_of(const Use& use);
  Verdict some_of(const Use& use);
  Verdict negation(const Use& use);
  Verdict condition(const Use& use);
  Verdict items(const Use& use);
  Verdict contains(const Use& use);
  Verdict properties(const Use& use);
  Verdict pattern_properties(const Use& use);
  Verdict additional_properties(const Use& use);
  Verdict property_names(const Use& use);
  Verdict dependencies(const Use& use);
  Verdict unevaluated(const Use& use);

  // Those that do not, in evaluation_assertions.cpp.
  Verdict type(const Use& use);
  Verdict listed(const Use& use);
  Verdict bound(const Use& use);
  Verdict multiple_of(const Use& use);
  Verdict size(const Use& use);
  Verdict pattern(const Use& use);
  Verdict format(const Use& use);
  Verdict unique_items(const Use& use);
  Verdict required(const Use& use);
  Verdict search(std::string_view pattern, std::string_view text);

  const PreparedSchema& document_;
  Allowance& allowance_;
  std::vector<const SchemaIndex::Resource*> scope_;  ///< Of each schema that `evaluate` is inside of.
  Verdict latest_;                                   ///< The keyword that was last begun.
};

}  // namespace quire::grammar
