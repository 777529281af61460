#include <utility>

#include "text/reply/context.h"
#include "text/reply/marked_values.h"
#include "text/reply/signatures.h"

namespace quire::reply {
namespace {

/// What the markup before a value says.
struct Member {
  std::string key;
  std::string type_word;
};

/// Whether a JSON value that starts with `first` is to be taken as such, and not as the text of a string.
bool is_typed(char first, const ValueTypes& types) {
  if (first == '"') return false;
  if (!types.string) return true;
  if (first == '{') return types.object;
  if (first == '[') return types.array;
  if (first == 't' || first == 'f') return types.boolean;
  return first == 'n' ? types.null : types.number;
}

/// How many bytes of a value may pass before it is sure to be a string.
std::size_t undecided_bytes(const ValueTypes& types) {
  if (!types.string || types.number || types.array || types.object) return kMaxUndecidedBytes;
  return types.boolean || types.null ? std::string_view("false").size() : 0;
}

/// Reads arguments that are written one by one. Its steps throw Malformed.
class ArgumentReader {
 public:
  ArgumentReader(Context& context, const CallLayout& layout)
      : context_(context), input_(context.input), output_(context.output), layout_(layout) {
    const std::string further_member = layout.between + layout.before_value;
    const std::string further_call = layout.tail + layout.separator + layout.head;
    const std::string no_further_call = layout.tail + layout.closing;
    for (const std::string_view unit :
         {first_unit(further_member), first_unit(further_call), first_unit(no_further_call), last_unit(layout.tail)}) {
      if (!unit.empty()) followers_.emplace_back(unit);
    }
  }

  Step<> read() {
    const bool is_separated = !trimmed(layout_.between).empty();
    output_.add_arguments("{");
    for (bool is_first = true;; is_first = false) {
      if (is_separated && !is_first) {
        if (!co_await input_.take_markup(layout_.between)) break;
      }
      if (!co_await sees_member()) break;
      const Member member = co_await read_member();
      output_.add_arguments((is_first ? "\"" : ", \"") + escape_json(member.key) + "\": ");
      bool is_cdata = false;
      if (layout_.has_cdata) is_cdata = co_await input_.take(kCdataStart);
      const std::string end =
          std::string(is_cdata ? kCdataEnd : "") + replaced(layout_.after_value, kKeySlot, member.key);
      if (layout_.shape == ArgumentShape::tagged) {
        const ValueTypes types = is_cdata ? ValueTypes{.string = true} : types_of(member);
        co_await read_bare_value(types, end);
      } else {
        co_await read_literal(end);
      }
    }
  }

 private:
  Step<bool> sees_member() {
    const std::string_view start = trimmed(before_slots(layout_.before_value));
    const std::string_view end = start.empty() ? first_unit(layout_.tail) : before_slots(layout_.tail);
    if (!start.empty()) {
      if (co_await input_.measure(start) == 0) co_return false;
    }
    // The tail may start as a member does.
    const std::size_t ending = co_await input_.measure(end);
    co_return ending == 0 || (!start.empty() && trimmed(end).size() < start.size());
  }

  Step<Member> read_member() {
    Member member;
    std::string_view rest = layout_.before_value;
    if (!layout_.quote.empty() && rest == "$KEY:") {
      member.key = co_await read_marked_key(input_, layout_.quote);
      co_return member;
    }
    // A key that nothing introduces must not run into what follows the arguments.
    const std::string_view punctuation = is_slot(first_unit(rest)) ? ",)\"'" : "";
    while (!rest.empty()) {
      const std::string_view unit = take_unit(rest);
      if (is_slot(unit)) {
        const std::string ends = std::string(punctuation).append(rest.substr(0, 1));
        std::string word = co_await input_.name(ends);
        (unit == kKeySlot ? member.key : member.type_word) = std::move(word);
      } else if (!is_space(unit.front())) {
        co_await input_.expect(unit);
      } else if (rest.empty()) {
        co_await input_.take(unit);
      }
    }
    co_return member;
  }

  Step<> read_literal(std::string_view end) {
    const std::string_view quote = layout_.quote;
    if (quote.empty()) {
      co_await copy_value(input_, Notation::python, context_.arguments, 1);
    } else {
      co_await copy_marked_value(input_, quote, context_.arguments, 1);
    }
    const bool is_ended = co_await input_.take_markup(end);
    if (!is_ended && !trimmed(end).empty()) throw Malformed();
  }

  /// The model's own word comes before the schema.
  ValueTypes types_of(const Member& member) const {
    if (!member.type_word.empty()) return {.string = member.type_word == layout_.type_words[grammar::JsonType::string]};
    const ToolSignatures::Signature* tool = context_.spec.tools->find(output_.call_name());
    return tool != nullptr ? tool->types_of(member.key) : ValueTypes();
  }

  /// Reads a value that has no quotes, and its `end`. Strings are streamed.
  Step<> read_bare_value(ValueTypes types, std::string_view end) {
    const std::size_t patience = undecided_bytes(types);
    const char marker = trimmed(end).front();
    std::string undecided;
    bool is_string = false;
    const auto settle_as_string = [&] {
      output_.add_arguments("\"" + escape_json(undecided));
      is_string = true;
    };
    while (true) {
      const int next = co_await input_.peek();
      if (next == kEnd) {
        if (!is_string) settle_as_string();
        throw Malformed();
      }
      if (static_cast<char>(next) == end.front() || static_cast<char>(next) == marker) {
        const std::size_t length = co_await measure_value_end(end);
        if (!input_.pass(length).empty()) break;
      }
      if (is_string) {
        output_.add_arguments(escape_json(input_.pass()));
      } else {
        undecided += input_.pass();
        if (undecided.size() > patience) settle_as_string();
      }
    }
    if (!is_string) {
      const std::optional<std::string> json = json_of_literal(undecided, Notation::python);
      if (json && is_typed(json->front(), types)) co_return output_.add_arguments(*json);
      settle_as_string();
    }
    output_.add_arguments("\"");
  }

  /// The length of `end`, if that is at the cursor. A value may spell it too, unless markup comes next.
  Step<std::size_t> measure_value_end(std::string_view end) {
    const std::string_view padding = leading_space(end);
    std::size_t length = 0;
    if (!padding.empty()) {
      if (co_await input_.sees(padding)) length = padding.size();
    }
    if (!co_await input_.sees(first_unit(end), length)) co_return 0;
    const std::size_t marker = co_await input_.measure(end, length);
    if (marker == 0) co_return 0;
    length += marker;
    for (const std::string& follower : followers_) {
      if (co_await input_.measure(follower, length) > 0) co_return length;
    }
    co_return input_.ran_out() ? length : 0;
  }

  Context& context_;
  Input& input_;
  Output& output_;
  const CallLayout& layout_;
  std::vector<std::string> followers_;  ///< The units that may follow a member.
};

}  // namespace

Step<> read_json_arguments(Context& context) {
  Input& input = context.input;
  co_await input.skip_space();
  if (!co_await input.sees("{")) throw Malformed();
  co_await copy_value(input, Notation::json, context.arguments);
}

Step<> read_listed_arguments(Context& context, const CallLayout& layout) {
  ArgumentReader reader(context, layout);
  co_await reader.read();
}

}  // namespace quire::reply
