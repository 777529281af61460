#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <string_view>

/// Markup is a format's own text, such as `<parameter=$KEY>`. It is compared and matched by units, each of which is a
/// run of white space, a slot, a tag (`<a>` or `[A]`), the start of a tag (`<a=`), a word, or one other byte.
namespace quire::reply {

/// Stands before the spelling of a special token. No valid UTF-8 holds it, so text that spells the token is not one.
inline constexpr char kControl = '\xFF';

// The slots, which stand for what differs from call to call.
inline constexpr std::string_view kNameSlot = "$NAME";    ///< The tool's name.
inline constexpr std::string_view kIdSlot = "$ID";        ///< The call's id.
inline constexpr std::string_view kIndexSlot = "$INDEX";  ///< The call's number.
inline constexpr std::string_view kKeySlot = "$KEY";      ///< An argument's name.
inline constexpr std::string_view kTypeSlot = "$TYPE";    ///< A word for the type of its value.

constexpr bool is_space(int byte) {
  return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

std::string_view leading_space(std::string_view text);
std::string_view trailing_space(std::string_view text);
std::string_view trimmed(std::string_view text);

inline bool holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// Removes the first unit from `markup`, which must not be empty, and gives it.
std::string_view take_unit(std::string_view& markup);

/// Neither is white space. Both are empty if there is nothing else.
std::string_view first_unit(std::string_view markup);
std::string_view last_unit(std::string_view markup);

bool is_slot(std::string_view unit);
bool is_tag(std::string_view unit);
bool has_tag(std::string_view markup);

/// The units that both start with, or end with, as a part of `markup`.
std::string_view shared_start(std::string_view markup, std::string_view other);
std::string_view shared_end(std::string_view markup, std::string_view other);

/// The start of `markup`, up to its first slot.
std::string_view before_slots(std::string_view markup);

/// `text`, with `replacement` in place of each `part`.
std::string replaced(std::string_view text, std::string_view part, std::string_view replacement);

/// `text`, with kControl before each of the `special` spellings.
std::string with_controls(std::string_view text, const std::set<std::string>& special);

}  // namespace quire::reply
