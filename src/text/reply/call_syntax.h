#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/literal_style.h"

namespace quire {

/// How a call's arguments are written.
enum class ArgumentShape {
  json,      ///< As one JSON object.
  literals,  ///< One by one, each value in a notation that shows its type and its end: `a=1, b="x"`.
  tagged,    ///< One by one, and strings have no quotes: `<a>1</a><b>x</b>`.
};

inline constexpr std::string_view kCdataStart = "<![CDATA[";
inline constexpr std::string_view kCdataEnd = "]]>";

/// A call that is one JSON object, with the tool's name and its arguments among the members.
struct Envelope {
  std::string_view before;  ///< The markup around the object.
  std::string_view after;
  std::string members;  ///< The markup inside it.
  std::string name_key;
  std::string arguments_key;
  std::string id_key;
};

/// The markup of a reply's calls, with the slots of markup.h:
///
///     opening  head ARGUMENTS tail  separator  head ARGUMENTS tail  closing
///
/// Unless they are JSON, the arguments are
///
///     before_value VALUE after_value  between  before_value VALUE after_value
///
/// The parser, the grammar and the writer of calls all follow it. Only the parser is lenient about white space.
struct CallLayout {
  /// The text that tells a parser that calls may start. Empty if they start with a slot.
  std::string trigger() const;

  /// Whether prose might hold the trigger. What follows it is then a call only if it names one of the chat's tools.
  bool is_doubtful() const;

  /// Whether the trigger is at most a bracket. Calls then count only at the start of an answer.
  bool is_bare() const { return trigger().size() <= 1; }

  /// It refers to this layout.
  std::optional<Envelope> envelope() const;

  /// A tool's name as it stands in a call.
  std::string spell(std::string_view name) const;

  std::string opening;
  std::string head;
  std::string tail;
  std::string separator;
  std::string closing;

  ArgumentShape shape = ArgumentShape::json;
  std::string before_value;
  std::string after_value;
  std::string between;
  std::string quote;  ///< If not empty, it stands around strings at any depth, which have no escapes; keys are bare.
  grammar::ByType<std::string> type_words;
  bool has_cdata = false;  ///< A string that has no quotes may stand in a section of XML's character data.

  // Details that only a grammar needs, so that a forced call is written just as history will render it.
  grammar::LiteralStyle outer;  ///< Of an argument.
  grammar::LiteralStyle inner;  ///< Of the values inside one.
  bool is_canonical = true;     ///< Its JSON is spelled as `json.dumps` has it by default, but for escapes.
  bool sorts_keys = false;
  bool is_single = false;  ///< A message has one call.
  int first_index = 0;
  bool counts_whole_chat = true;  ///< Otherwise each message numbers its calls anew.
};

/// What a template needs its calls' ids to be.
enum class CallIds {
  any,
  nine_characters,  ///< Letters and digits, as Mistral's.
  name_and_index,   ///< `functions.NAME:INDEX`, as Kimi's.
};

/// How a model writes tool calls.
struct CallSyntax {
  const CallLayout& layout() const { return layouts.front(); }

  /// Quire's own format, for a model that has none.
  bool is_plain() const { return name == "plain"; }

  /// GPT-OSS's, whose channels frame thoughts and answers too.
  bool is_harmony() const { return name == "harmony"; }

  /// Whether a call goes by the id that the model wrote, if `takes_id`, or else by one from `short_id_for`.
  bool dictates_ids() const;
  bool takes_id(std::string_view id) const;

  /// The number of a message's first call.
  int first_index(int earlier_calls) const;

  std::string name;

  /// The first is the one that the template renders. The others are what its models also write.
  std::vector<CallLayout> layouts;

  /// If not empty, a head that a model which is free not to call prefers to the template's.
  std::string favoured_head;

  // What stands before the first call.
  std::string after_text;
  std::optional<std::string> after_thoughts;  ///< By default, what stands before an answer.
  std::string at_start;

  bool ends_thoughts = false;  ///< The model may start its calls without closing its thoughts.

  CallIds ids = CallIds::any;
  std::vector<std::string> end_tokens;  ///< Those that end a turn, which a model's config does not always list.
};

inline constexpr std::size_t kShortIdLength = 9;
inline constexpr std::size_t kMaxIdLength = 64;
inline constexpr std::string_view kShortIdCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

/// An id of nine characters, always the same for one `text`.
std::string short_id_for(std::string_view text);

/// The id that `CallIds::name_and_index` stands for.
std::string indexed_id(std::string_view name, int index);

}  // namespace quire
