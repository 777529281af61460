#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "text/jinja/value.h"

/// Python's operations on `str`. Each byte of a result has the origin of the byte that it stems from.
namespace quire::jinja {

inline constexpr std::size_t kNotFound = std::string_view::npos;

enum class Side { left, right, both };

std::size_t count_characters(const Text& text, Budget& budget);

/// The byte offset of a character's index, which counts from the end if negative. It stops at either end.
std::size_t offset_of(const Text& text, std::int64_t index, Budget& budget);

/// The byte offset of the first match or, from the right, of the last; or kNotFound.
std::size_t find_text(std::string_view text, std::string_view pattern, Side from, Budget& budget);

/// Strips the characters of a string, or white space for None.
Text strip(const Text& text, const Value& characters, Side side, Budget& budget);

/// Splits at a string, or at runs of white space for None. A negative `max_splits` is no limit.
List split(const Text& text, const Value& separator, std::int64_t max_splits, Side from, Budget& budget);

List split_lines(const Text& text, bool keep_ends, Budget& budget);

/// A negative `max_count` is no limit.
Text replace(const Text& text, const Text& pattern, const Text& replacement, std::int64_t max_count, Budget& budget);

/// Fills up to `width` characters, on the given side.
Text pad(const Text& text, std::int64_t width, const Text& fill, Side side, Budget& budget);

enum class Casing {
  lower,
  upper,
  swapped,
  capitalized,
  title,         ///< `str.title`: a word is a run of cased letters.
  filter_title,  ///< The filter `title`: a word starts after white space, a hyphen or an opening bracket.
};

Text change_case(const Text& text, Casing casing, Budget& budget);

/// Whether `text` has letters in the wanted case, and none in another.
bool is_in_case(const Text& text, bool (*is_wanted)(char32_t), Budget& budget);

/// Gives markup, and leaves markup as it is.
Text escape_html(const Text& text, Budget& budget);

}  // namespace quire::jinja
