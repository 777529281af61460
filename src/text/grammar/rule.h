#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/json.h"
#include "text/grammar/literal_style.h"

// The parts that a reply's grammar is put together from. They only describe: GrammarCompiler does the work, and finds
// what is wrong with a schema. Alternatives may overlap freely, since all readings of a reply are followed at once.
//
// A grammar does not name the model's end tokens. The engine allows them wherever the grammar may end.

namespace quire::grammar {

struct Description;

/// A set of replies, or of parts of replies. Immutable, and cheap to copy.
class Rule {
 public:
  /// The empty text.
  Rule();
  explicit Rule(Description description);

  const Description& description() const { return *description_; }

  /// Equal for rules that were put together alike.
  const std::string& digest() const { return digest_; }

 private:
  std::shared_ptr<const Description> description_;
  std::string digest_;
};

/// Exactly these bytes, in any tokens but special ones. For text from a request, such as a tool's name.
Rule literal(std::string text);

/// A format's own text. Where it spells a special token, only that token will do; the rest is as `literal`.
Rule markup(std::string text);

/// Any bytes, or none, that contain no marker of `avoided`. It has no special tokens.
Rule free_text(std::vector<std::string> avoided = {});

/// The texts that match a regular expression from their start to their end. It is read as a schema's `pattern` is, and
/// errors call it `field`.
Rule matching(std::string pattern, std::string field);

Rule sequence(std::vector<Rule> parts);

/// With no alternatives, nothing matches.
Rule choice(std::vector<Rule> alternatives);

/// `part`, from `least` to `most` times, with `separator` between each two.
Rule repeat(Rule part, int least = 0, std::optional<int> most = {}, Rule separator = {});

Rule maybe(Rule part);

struct SchemaOptions {
  std::string field;    ///< The request's field that holds the schema, which errors name.
  bool strict = false;  ///< A keyword that cannot be enforced is an error. Otherwise a Validator checks it.

  /// Only the spelling that chat templates write: `{"a": 1, "b": "é"}`. Otherwise it may be compact or indented too.
  bool canonical = false;
};

/// A JSON value that satisfies a JSON Schema, with no white space around it. Throws Error(bad_request) if the schema is
/// too large, before it copies anything.
Rule json_value(const Json& schema, SchemaOptions options);

/// The same, but only an object. With the schema `true`, any object.
Rule json_object(const Json& schema, SchemaOptions options);

/// How a tool's arguments are written where they are not one JSON object. Each is
/// `before_name NAME after_name VALUE after_value`.
struct ArgumentSyntax {
  Rule before_name;
  Rule after_name;
  Rule after_value;
  Rule separator;  ///< Between two arguments.

  /// If not empty, an argument that is a string has no quotes or escapes, and contains none of these markers.
  std::vector<std::string> raw_string_ends;

  /// If set, it stands on both sides of every string, at any depth, which has no escapes and none of `raw_string_ends`.
  /// Keys then have no quotes, and no space follows a comma or a colon.
  std::optional<Rule> quote;

  LiteralStyle outer;  ///< Of an argument.
  LiteralStyle inner;  ///< Of the values inside one.

  /// What stands between `after_name` and a value of each type.
  ByType<Rule> before_type;

  /// If set, `after_value` is followed by the name again, and then by this.
  std::optional<Rule> after_closing_name;
};

/// The members of an object that satisfies `schema`, in the schema's order. Only those that it names are written.
Rule arguments(const Json& schema, SchemaOptions options, ArgumentSyntax syntax);

}  // namespace quire::grammar
