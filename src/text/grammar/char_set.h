#pragma once

#include <compare>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quire::grammar {

inline constexpr char32_t kLastCodePoint = 0x10FFFF;

/// A set of code points, or of other small numbers.
class CharSet {
 public:
  /// Includes both ends.
  struct Range {
    char32_t low;
    char32_t high;

    auto operator<=>(const Range&) const = default;
  };

  CharSet() = default;

  /// The ranges may overlap, in any order.
  explicit CharSet(std::vector<Range> ranges);
  CharSet(std::initializer_list<Range> ranges) : CharSet(std::vector(ranges)) {}

  /// Every code point but the surrogates.
  static CharSet all();

  /// A general category of Unicode, such as "Nd" or "Letter".
  static std::optional<CharSet> category(std::string_view name);

  /// "L" for "Letter". A name that is not a category's long one stays as it is.
  static std::string_view short_name(std::string_view name);

  /// In order, and no two touch.
  const std::vector<Range>& ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  bool contains(char32_t value) const;

  /// The members within `window`, less `offset`.
  CharSet slice(Range window, char32_t offset = 0) const;

  CharSet operator|(const CharSet& other) const;
  CharSet operator-(const CharSet& other) const;
  auto operator<=>(const CharSet&) const = default;

 private:
  std::vector<Range> ranges_;
};

std::u32string code_points(std::string_view text);

}  // namespace quire::grammar
