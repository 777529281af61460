#include "text/grammar/pattern_syntax.h"

#include <algorithm>
#include <string>

#include "base/utf8.h"

namespace quire::grammar {
namespace {

constexpr std::size_t kStepsForAPart = 24;
constexpr int kMaxGroupDepth = 48;
constexpr int kMaxRepeatCount = 100'000'000;

CharClass exactly(const CharSet& set) {
  return {set, set};
}

CharClass exactly(char32_t character) {
  return exactly(CharSet{{character, character}});
}

CharClass all_but(const CharClass& characters) {
  return {CharSet::all() - characters.possibly, CharSet::all() - characters.surely};
}

CharClass digit_class() {
  return {{{'0', '9'}}, *CharSet::category("Nd")};
}

CharClass word_class() {
  static const CharSet possibly = *CharSet::category("L") | *CharSet::category("M") | *CharSet::category("N") |
                                  *CharSet::category("Pc") | CharSet{{0x200C, 0x200D}};
  return {{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}, possibly};
}

CharClass space_class() {
  const CharSet surely = *CharSet::category("Z") | CharSet{{'\t', '\r'}};
  return {surely, surely | CharSet{{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}}};
}

class PatternParser {
 public:
  PatternParser(std::string_view pattern, Allowance& allowance) : rest_(pattern), allowance_(allowance) {}

  PatternSyntax whole() {
    PatternSyntax syntax = alternatives(0);
    if (!rest_.empty()) throw UnsupportedPattern("has a ')' that closes nothing");
    return syntax;
  }

 private:
  using Kind = PatternSyntax::Kind;

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t character() {
    if (rest_.empty()) throw UnsupportedPattern("ends too soon");
    const utf8::Character first = utf8::first(rest_);
    rest_.remove_prefix(first.size);
    return first.code_point;
  }

  std::string_view up_to(char end) {
    const std::size_t size = rest_.find(end);
    if (size == std::string_view::npos) throw UnsupportedPattern("ends too soon");
    const std::string_view text = rest_.substr(0, size);
    rest_.remove_prefix(size + 1);
    return text;
  }

  PatternSyntax alternatives(int depth) {
    if (depth > kMaxGroupDepth) throw UnsupportedPattern("is nested too deeply");
    PatternSyntax choice{Kind::choice};
    do {
      PatternSyntax& series = choice.parts.emplace_back();
      allowance_.spend(kStepsForAPart);
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') series.parts.push_back(repeated(atom(depth)));
    } while (take("|"));
    return choice;
  }

  PatternSyntax atom(int depth) {
    allowance_.spend(kStepsForAPart);
    if (take("^") || take("\\A")) return {Kind::start};
    if (take("$") || take("\\Z") || take("\\z")) return {Kind::end};
    if (take("(")) return group(depth + 1);
    if (take("[")) return {Kind::character, {}, bracket()};
    if (take("\\")) return {Kind::character, {}, escape()};
    if (take(".")) {
      return {Kind::character, {}, all_but({{{'\n', '\n'}}, {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}})};
    }
    if (PatternSyntax unused; quantifier(unused)) throw UnsupportedPattern("has a quantifier with nothing to repeat");
    return {Kind::character, {}, exactly(character())};
  }

  PatternSyntax group(int depth) {
    PatternSyntax syntax;
    if (take("?=")) {
      syntax.kind = Kind::followed_by;
    } else if (take("?!")) {
      syntax.kind = Kind::not_followed_by;
    } else if (take("?<=") || take("?<!")) {
      throw UnsupportedPattern("has a look-behind");
    } else if (take("?<") || take("?P<")) {
      up_to('>');
    } else if (!take("?:") && take("?")) {
      throw UnsupportedPattern("has a flag or an unknown kind of group");
    }
    syntax.parts.push_back(alternatives(depth));
    if (!take(")")) throw UnsupportedPattern("has a '(' that is not closed");
    return syntax;
  }

  PatternSyntax repeated(PatternSyntax part) {
    PatternSyntax syntax{Kind::repeat};
    if (!quantifier(syntax)) return part;
    take("?");  // Laziness does not change which texts match.
    if (syntax.most && *syntax.most < syntax.least) throw UnsupportedPattern("has counts that are out of order");
    syntax.parts.push_back(std::move(part));
    return syntax;
  }

  bool quantifier(PatternSyntax& syntax) {
    if (take("*")) return true;
    if (take("+")) {
      syntax.least = 1;
      return true;
    }
    if (take("?")) {
      syntax.most = 1;
      return true;
    }
    const std::string_view before = rest_;
    if (!take("{")) return false;
    const std::optional<int> least = count();
    syntax.least = least.value_or(0);
    syntax.most = take(",") ? count() : least;
    if ((least || syntax.most) && take("}")) return true;
    rest_ = before;  // The brace stands for itself.
    return false;
  }

  std::optional<int> count() {
    std::optional<int> number;
    while (!rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9') {
      number = std::min(number.value_or(0) * 10 + static_cast<int>(character() - '0'), kMaxRepeatCount);
    }
    return number;
  }

  CharClass bracket() {
    const bool negated = take("^");
    CharClass members;
    while (!take("]")) {
      if (take("[:")) throw UnsupportedPattern("has a POSIX class");
      CharClass member = bracket_member();
      if (is_single(member) && !rest_.starts_with("-]") && take("-")) {
        const CharClass last = bracket_member();
        if (!is_single(last)) throw UnsupportedPattern("has a range that ends in a class");
        const CharSet::Range range{member.surely.ranges()[0].low, last.surely.ranges()[0].low};
        if (range.high < range.low) throw UnsupportedPattern("has a range that is out of order");
        member = exactly(CharSet{range});
      }
      members = {members.surely | member.surely, members.possibly | member.possibly};
      allowance_.spend(members.possibly.ranges().size());
    }
    return negated ? all_but(members) : members;
  }

  CharClass bracket_member() {
    if (take("\\b")) return exactly('\b');
    return take("\\") ? escape() : exactly(character());
  }

  static bool is_single(const CharClass& member) {
    const std::vector<CharSet::Range>& ranges = member.surely.ranges();
    return ranges.size() == 1 && ranges[0].low == ranges[0].high;
  }

  CharClass escape() {
    const char32_t letter = character();
    const bool is_capital = letter >= 'A' && letter <= 'Z';
    if (const std::optional<CharClass> named = named_class(is_capital ? letter - 'A' + 'a' : letter)) {
      allowance_.spend(2 * named->possibly.ranges().size());
      return is_capital ? all_but(*named) : *named;
    }
    if (const std::size_t at = std::u32string_view(U"tnvfr").find(letter); at != std::u32string_view::npos) {
      return exactly('\t' + at);
    }
    if (letter == 'x' || letter == 'u') return exactly(numbered_character(letter == 'x' ? 2 : 4));
    if (letter == '0' && !count()) return exactly(0);
    if (letter == 'b' || letter == 'B') throw UnsupportedPattern("has a word boundary");
    if (letter == 'k' || (letter >= '1' && letter <= '9')) throw UnsupportedPattern("has a back reference");
    if (is_capital || (letter >= 'a' && letter <= 'z') || letter == '0') {
      throw UnsupportedPattern(std::string("has the unknown escape \\") + static_cast<char>(letter));
    }
    return exactly(letter);
  }

  std::optional<CharClass> named_class(char32_t letter) {
    if (letter == 'd') return digit_class();
    if (letter == 'w') return word_class();
    if (letter == 's') return space_class();
    if (letter != 'p') return std::nullopt;
    const std::optional<CharSet> category = CharSet::category(take("{") ? up_to('}') : "");
    if (!category) throw UnsupportedPattern("has a Unicode property that is not a general category");
    return exactly(*category);
  }

  char32_t numbered_character(int digits) {
    char32_t value = 0;
    if (take("{")) {
      while (!take("}")) value = std::min<char32_t>(value * 16 + hexadecimal(1), kLastCodePoint);
      return value;
    }
    value = hexadecimal(digits);
    if (value < 0xD800 || value >= 0xDC00 || !take("\\u")) return value;
    return 0x10000 + ((value & 0x3FF) << 10 | (hexadecimal(4) & 0x3FF));
  }

  char32_t hexadecimal(int digits) {
    char32_t value = 0;
    for (; digits > 0; --digits) {
      const std::size_t at = std::u32string_view(U"0123456789abcdefABCDEF").find(character());
      if (at == std::u32string_view::npos) throw UnsupportedPattern("has an escape without its hexadecimal digits");
      value = value * 16 + (at < 16 ? at : at - 6);
    }
    return value;
  }

  std::string_view rest_;
  Allowance& allowance_;
};

}  // namespace

PatternSyntax parse_pattern(std::string_view pattern, Allowance& allowance) {
  return PatternParser(pattern, allowance).whole();
}

}  // namespace quire::grammar
