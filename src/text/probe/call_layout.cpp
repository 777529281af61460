#include "text/probe/call_layout.h"

#include <algorithm>
#include <utility>

#include "text/reply/markup.h"

// Two calls of two arguments each are rendered, with a slot for each name and id. All values are the same number, which
// no format quotes. So the text falls into five pieces of markup:
//
//     opening head before_value
//     after_value between before_value
//     after_value tail separator head before_value
//     after_value between before_value
//     after_value tail closing
//
// and each part is what two pieces share at one end. Where that takes a unit too many, another part has one too few,
// and the calls come out the same.

namespace quire::template_probe {
namespace {

using reply::holds;
using reply::shared_end;
using reply::shared_start;

Json two_arguments(Json first) {
  Json arguments = argument(kTextKey, std::move(first));
  arguments[kNumberKey] = kNumber;
  return arguments;
}

std::string with_slots(std::string text) {
  for (const std::string_view tool : kTools) text = reply::replaced(text, tool, reply::kNameSlot);
  for (const char* id : {"probe0000", "probe0001"}) text = reply::replaced(text, id, reply::kIdSlot);
  for (const char* key : {kTextKey, kNumberKey}) text = reply::replaced(text, key, reply::kKeySlot);
  return text;
}

std::vector<std::string> split_at_values(std::string_view text) {
  std::vector<std::string> pieces{std::string(text_before(text, kNumberText))};
  while (holds(text, kNumberText)) {
    text = text_after(text, kNumberText);
    pieces.emplace_back(text_before(text, kNumberText));
  }
  return pieces;
}

std::string_view without_last(std::string_view text, std::string_view end) {
  return text.substr(0, text.size() - end.size());
}

/// Visits the digits that end a word in `markup`, from the last to the first.
void for_each_digit(std::string& markup, const auto& visit) {
  std::vector<std::size_t> places;
  for (std::string_view rest = markup; !rest.empty();) {
    const std::string_view unit = reply::take_unit(rest);
    const bool is_digit = unit.back() >= '0' && unit.back() <= '9';
    if (is_digit) places.push_back(markup.size() - rest.size() - 1);
  }
  std::for_each(places.rbegin(), places.rend(), visit);
}

/// If the calls' digits differ, they are their numbers. Gives the first.
std::optional<int> put_index_slots(std::vector<std::string>& pieces) {
  std::set<char> digits;
  for (std::string& piece : pieces) for_each_digit(piece, [&](std::size_t at) { digits.insert(piece[at]); });
  if (digits.size() != 2) return std::nullopt;
  for (std::string& piece : pieces) {
    for_each_digit(piece, [&](std::size_t at) { piece.replace(at, 1, reply::kIndexSlot); });
  }
  return *digits.begin() - '0';
}

/// The last of the `pieces` of `message`, up to where the model's turn ends.
std::string within_turn(const Replies& replies, const Json& message, const std::vector<std::string>& pieces) {
  const Prober& probe = replies.probe();
  std::string_view rest = pieces.back();
  // The tag that ends an answer ends calls too, unless they have it inside.
  const std::string next = replies.after_answer({probe.user(), probe.assistant(), probe.user(kAskedAgain)});
  const std::string_view tag = reply::first_unit(next);
  const auto holds_tag = [tag](const std::string& piece) { return holds(piece, tag); };
  if (reply::is_tag(tag) && holds(rest, tag) && std::none_of(pieces.begin(), pieces.end() - 1, holds_tag)) {
    rest = text_before(rest, tag);
    return std::string(without_last(rest, reply::trailing_space(rest)));
  }
  // Otherwise the end is what they share with an answer, when each is the last of its chat.
  const std::string ending = replies.after_answer({probe.user(), probe.assistant()}, false);
  const std::string last = split_at_values(with_slots(replies.from({probe.user(), message}, false))).back();
  const std::string_view own = without_last(last, reply::trailing_space(last));
  rest = shared_start(rest, without_last(own, shared_end(own, reply::trimmed(ending))));
  return std::string(without_last(rest, reply::trailing_space(rest)));
}

/// The markup that ends both, without what closes the markup before it.
std::string_view shared_opening(std::string_view markup, std::string_view other) {
  const std::string_view shared = shared_end(markup, other);
  return shared.substr(shared.starts_with('>') ? 1 : 0);
}

/// Cuts the three or five pieces into the layout's parts.
std::optional<CallLayout> cut_pieces(const std::vector<std::string>& pieces) {
  CallLayout layout{.is_single = pieces.size() == 3};
  layout.before_value = shared_opening(pieces[0], pieces[1]);
  const std::string_view after_first = without_last(pieces[1], layout.before_value);
  layout.after_value = shared_start(after_first, pieces.back());
  layout.between = after_first.substr(layout.after_value.size());
  const std::string_view start = without_last(pieces[0], layout.before_value);
  const std::string_view end = std::string_view(pieces.back()).substr(layout.after_value.size());
  if (layout.is_single) {
    // The last tag may be an end token, which only a closing may hold.
    const std::size_t last_tag = reply::is_tag(reply::last_unit(end)) ? end.rfind(reply::last_unit(end)) : end.size();
    layout.head = start;
    layout.tail = end.substr(0, last_tag);
    layout.closing = end.substr(last_tag);
    return layout;
  }

  std::string_view middle = pieces[2];
  if (!middle.starts_with(layout.after_value)) return std::nullopt;
  middle.remove_prefix(layout.after_value.size());
  if (!middle.ends_with(layout.before_value)) return std::nullopt;
  middle.remove_suffix(layout.before_value.size());
  const std::string_view head = shared_opening(start, middle);
  layout.head = head.substr(reply::leading_space(head).size());
  layout.opening = without_last(start, layout.head);
  middle.remove_suffix(layout.head.size());
  layout.tail = shared_start(middle, end);
  layout.separator = middle.substr(layout.tail.size());
  if (!layout.opening.empty()) layout.closing = end.substr(layout.tail.size());
  return layout;
}

/// Whether each slot stands where the parser and the grammar look for it.
bool has_slots_in_place(const CallLayout& layout) {
  const auto is_fixed = [](std::string_view markup) { return reply::before_slots(markup) == markup; };
  const auto has_only_a_key = [&](std::string_view markup) {
    return is_fixed(text_before(markup, reply::kKeySlot)) && is_fixed(text_after(markup, reply::kKeySlot));
  };
  return is_fixed(layout.opening + layout.separator + layout.closing + layout.between) &&
         holds(layout.before_value, reply::kKeySlot) && has_only_a_key(layout.before_value) &&
         has_only_a_key(layout.after_value) && !holds(layout.head + layout.tail, reply::kKeySlot);
}

/// If the arguments are the members of a JSON object, takes that out of the layout's markup.
bool take_json_object(CallLayout& layout) {
  const std::string_view head = without_last(layout.head, reply::trailing_space(layout.head));
  const std::string_view tail = std::string_view(layout.tail).substr(reply::leading_space(layout.tail).size());
  if (reply::trimmed(layout.before_value) != R"("$KEY":)" || reply::trimmed(layout.between) != "," ||
      !head.ends_with('{') || !tail.starts_with('}')) {
    return false;
  }
  layout.is_canonical = layout.between + layout.before_value == R"(, "$KEY": )";
  layout.head.resize(head.size() - 1);
  layout.tail = std::string(tail.substr(1));
  layout.before_value = layout.after_value = layout.between = "";
  // Models leave an id that follows the arguments to the server.
  if (layout.envelope() && holds(layout.tail, reply::kIdSlot)) layout.tail.erase(0, layout.tail.find('}'));
  return true;
}

/// How the template spells an argument with this value, from after its key.
std::string spelling_of(const Replies& replies, Json value) {
  const Prober& probe = replies.probe();
  const std::string text = replies.from(probe.chat({probe.calls({two_arguments(std::move(value))})}));
  return std::string(text_before(text_after(text, kTextKey), kNumberKey));
}

/// `number` and `string` are what stands between a key and a value of each type. They differ in one word.
void find_type_words(const Replies& replies, std::string_view number, std::string_view string, CallLayout& layout) {
  const std::string_view start = shared_start(number, string);
  const std::string_view end = shared_end(number.substr(start.size()), string.substr(start.size()));
  for (const Json& value : parse(R"(["", 1, true, null, [], {}])")) {
    const std::string text = spelling_of(replies, value);
    layout.type_words[grammar::type_of(value)] = reply::first_unit(text_after(text, start));
  }
  layout.before_value =
      fmt::format("{}{}{}{}", without_last(layout.before_value, number), start, reply::kTypeSlot, end);
}

/// Tells the shapes apart by what stands before a string. Gives false if nothing would show where a value ends.
bool find_shape(const Replies& replies, CallLayout& layout) {
  const std::string before_number(text_after(layout.before_value, reply::kKeySlot));
  const std::string before_string(text_before(spelling_of(replies, kPassed), kPassed));
  if (before_string.size() > before_number.size() && before_string.starts_with(before_number)) {
    const std::string quote = before_string.substr(before_number.size());
    layout.shape = ArgumentShape::literals;
    layout.outer.single_quotes = quote == "'";
    if (quote != "'" && quote != "\"") layout.quote = quote;
    return true;
  }
  layout.shape = ArgumentShape::tagged;
  if (before_string != before_number) find_type_words(replies, before_number, before_string, layout);
  layout.has_cdata = holds(spelling_of(replies, "<\n"), kCdataStart);
  // A template that puts every value in quotes does not write what its model does.
  const std::string_view end = reply::first_unit(layout.after_value);
  return !end.empty() && !reply::is_slot(end) && end != "\"" && end != "'";
}

void find_styles(const Replies& replies, CallLayout& layout) {
  layout.outer.python_booleans = holds(spelling_of(replies, true), "True");
  layout.outer.python_null = holds(spelling_of(replies, nullptr), "None");
  const std::string list = spelling_of(replies, parse(R"([true, null, "text"])"));
  layout.inner = {holds(list, "True"), holds(list, "None"), holds(list, "'text'")};
}

void find_key_order(const Replies& replies, CallLayout& layout) {
  const Prober& probe = replies.probe();
  Json reversed = argument(kNumberKey, kNumber);
  reversed[kTextKey] = "é";
  const std::string text = replies.from(probe.chat({probe.calls({reversed})}));
  layout.sorts_keys = text.find(kTextKey) < text.find(kNumberKey);
  layout.is_canonical = layout.is_canonical && holds(text, "é");
}

bool counts_whole_chat(const Prober& probe, const CallLayout& layout) {
  const Json arguments = two_arguments(kNumber);
  const std::string text = probe.render_rest(probe.chat({probe.calls({arguments}), probe.calls({arguments}, "", 1)}));
  const std::string first = reply::replaced(layout.head, reply::kIndexSlot, std::to_string(layout.first_index));
  return !holds(with_slots(std::string(text_after(text, kReturned))), first);
}

}  // namespace

std::optional<DerivedLayout> derive_layout(const Replies& replies, bool renders_parallel_calls) {
  const Prober& probe = replies.probe();
  const std::size_t calls = renders_parallel_calls ? 2 : 1;
  const Json message = probe.calls(std::vector<Json>(calls, two_arguments(kNumber)));
  const std::string text = with_slots(replies.from(probe.chat({message})));
  std::vector<std::string> pieces = split_at_values(text_before(replies.past_empty_blocks(text), kReturned));
  if (pieces.size() != 2 * calls + 1) return std::nullopt;
  const std::string rest = pieces.back();
  pieces.back() = within_turn(replies, message, pieces);
  const std::optional<int> first_index = put_index_slots(pieces);

  std::optional<CallLayout> layout = cut_pieces(pieces);
  if (!layout || layout->trigger().empty() || !has_slots_in_place(*layout)) return std::nullopt;
  const std::size_t end = layout->after_value.size() + layout->tail.size() + layout->closing.size();
  const std::string turn_end(reply::first_unit(std::string_view(rest).substr(std::min(end, rest.size()))));
  if (!take_json_object(*layout)) {
    if (!find_shape(replies, *layout)) return std::nullopt;
    find_styles(replies, *layout);
  }
  find_key_order(replies, *layout);
  if (first_index) {
    layout->first_index = *first_index;
    layout->counts_whole_chat = counts_whole_chat(probe, *layout);
  }
  return DerivedLayout{*std::move(layout), turn_end};
}

}  // namespace quire::template_probe
