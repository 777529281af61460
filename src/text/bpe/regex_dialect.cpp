#include "text/bpe/regex_dialect.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "base/error.h"
#include "text/bpe/unicode.h"
#include "text/bpe/unicode_tables.h"

namespace quire::bpe {
namespace {

/// What Unicode 15 and 16 added.
constexpr std::string_view kNewerHan = R"(\x{2B739}\x{2EBF0}-\x{2EE5D}\x{31350}-\x{323AF})";

/// The members of a regex class for a Unicode property.
std::string property_members(std::string_view name) {
  // To PCRE2, a script's bare name takes in the marks and punctuation that are used with it.
  constexpr auto kScripts = std::to_array<std::string_view>(
      {"Han", "Hiragana", "Katakana", "Hangul", "Bopomofo", "Latin", "Greek", "Cyrillic", "Arabic", "Devanagari"});
  std::string members = fmt::format("\\p{{{}{}}}", std::ranges::count(kScripts, name) > 0 ? "sc:" : "", name);
  if (name == "Han") members += kNewerHan;
  for (const auto& [category, newer] : kNewerCharacters) {
    if (category.starts_with(name)) members += newer;
  }
  return members;
}

std::string word_members(bool in_class) {
  std::string members = R"(\x{24B6}-\x{24E9}\x{1F130}-\x{1F149}\x{1F150}-\x{1F169}\x{1F170}-\x{1F189})";
  for (const char* category : {"Pc", "Nl", "Nd", "M", "L"}) members.insert(0, property_members(category));
  // Outside a class, Oniguruma also counts Latin-1's superscripts and fractions.
  return in_class ? members : members + R"(\xB2\xB3\xB9\xBC-\xBE)";
}

class Translator {
 public:
  explicit Translator(std::string_view pattern) : rest_(pattern) {}

  std::string run() {
    while (!rest_.empty()) step();
    return result_;
  }

 private:
  [[noreturn]] static void refuse(std::string_view construct) {
    fail(ErrorKind::bad_file, "'{}' is not supported in a regex", construct);
  }

  bool take(std::string_view prefix) {
    const bool found = rest_.starts_with(prefix);
    if (found) rest_.remove_prefix(prefix.size());
    return found;
  }

  std::string_view take_character() {
    const std::string_view character = first_character(rest_);
    rest_.remove_prefix(character.size());
    return character;
  }

  std::string_view take_until(char last) {
    const std::string_view taken = rest_.substr(0, rest_.find(last));
    if (taken.size() == rest_.size()) fail(ErrorKind::bad_file, "a regex lacks a closing '{}'", last);
    rest_.remove_prefix(taken.size() + 1);
    return taken;
  }

  void step() {
    if (at_interval()) return interval();
    const std::string_view character = take_character();
    if (character.find_first_of("*+?") == std::string_view::npos) atom_ = result_.size();
    if (character == "\\") return escape(false);
    if (character == "[") return character_class();
    if (character == "(") return open_group();
    if (character == ")" && !groups_.empty()) {
      atom_ = groups_.back();
      groups_.pop_back();
    }
    result_ += character;
  }

  void open_group() {
    const bool at_start = result_.empty();
    // Anywhere else, the two libraries disagree on how far the option reaches.
    if (at_start && take("?i)")) {
      result_ += "(?i)";
      return;
    }
    groups_.push_back(result_.size());
    result_ += '(';
    for (const char* kind : {"?:", "?i:", "?-i:", "?=", "?!", "?<=", "?<!", "?>"}) {
      if (take(kind)) {
        result_ += kind;
        return;
      }
    }
    if (take("?")) refuse(fmt::format("(?{}", take_character()));
    if (take("*")) refuse("(*");
  }

  bool at_interval() const {
    const std::size_t end = rest_.find_first_not_of("0123456789,", 1);
    return rest_.starts_with('{') && end != std::string_view::npos && rest_[end] == '}' &&
           rest_.find_first_of("0123456789") < end;
  }

  void interval() {
    const std::string_view bounds = take_until('}').substr(1);
    result_ += fmt::format("{{{}{}}}", bounds.starts_with(',') ? "0" : "", bounds);
    // To Oniguruma, the last sign of `x{1,3}+` and of `x{2}?` is a second repetition, not a manner of the first.
    if (rest_.starts_with('+') || (rest_.starts_with('?') && bounds.find(',') == std::string_view::npos)) {
      result_.insert(atom_, "(?:");
      result_ += ')';
    }
  }

  /// PCRE2 cannot intersect classes, so the one form that tokenizers use, `[A&&[^B]]`, becomes a lookahead.
  void character_class() {
    const std::size_t start = result_.size();
    const bool negated = take("^");
    if (!class_members(negated, /*may_subtract=*/!negated)) return;
    const std::string kept = result_.substr(start);
    result_.replace(start, kept.size(), "(?:(?!");
    class_members(false, false);
    if (!take("]")) refuse("&&");
    result_ += fmt::format("){})", kept);
  }

  /// Writes a class, and returns whether it ended at `&&[^`. A class inside it is a union, so its brackets are dropped.
  bool class_members(bool negated, bool may_subtract) {
    result_ += negated ? "[^" : "[";
    if (take("]")) result_ += "\\]";
    int depth = 1;
    while (depth > 0) {
      if (may_subtract && depth == 1 && take("&&[^")) break;
      if (rest_.empty()) fail(ErrorKind::bad_file, "a regex lacks a closing ']'");
      for (const char* construct : {"&&", "[^", "[:", "[]", "[-"}) {
        if (take(construct)) refuse(construct);
      }
      const std::string_view character = take_character();
      if (character == "[" || character == "]") {
        depth += character == "[" ? 1 : -1;
      } else if (character == "\\") {
        escape(true);
      } else {
        result_ += character;
      }
    }
    result_ += ']';
    return depth > 0;
  }

  void escape(bool in_class) {
    const std::string_view character = take_character();
    if (character.empty()) refuse("\\");
    const char letter = character.front();
    switch (letter) {
      case 's':  // PCRE2's own \s takes U+180E too.
      case 'S':
        return property("White_Space", letter == 'S', in_class);
      case 'd':
      case 'D':
        return property("Nd", letter == 'D', in_class);
      case 'p':
      case 'P': {
        if (!take("{")) break;
        const bool negated = take("^") != (letter == 'P');
        return property(take_until('}'), negated, in_class);
      }
      case 'w':
      case 'W':
        if (in_class && letter == 'W') break;
        return members(word_members(in_class), letter == 'W', in_class);
      case 'h':
        return members("0-9A-Fa-f", false, in_class);
      case 'v':
        return members("\\x0B", false, in_class);
      case 'b':
        if (in_class) break;
        result_ += fmt::format("(?:(?<=[{0}])(?![{0}])|(?<![{0}])(?=[{0}]))", word_members(false));
        return;
      case 'u':
        result_ += fmt::format("\\x{{{}}}", rest_.substr(0, 4));
        rest_.remove_prefix(std::min<std::size_t>(4, rest_.size()));
        return;
      case 'x':  // Without braces, a value past ASCII is a raw byte to Oniguruma.
        if (rest_.empty() || std::string_view("{01234567").find(rest_.front()) == std::string_view::npos) break;
        result_ += take("{") ? fmt::format("\\x{{{}}}", take_until('}')) : "\\x";
        return;
      default:
        const bool same_in_both = std::string_view("aefnrtAzZ").find(letter) != std::string_view::npos;
        if (std::isalnum(static_cast<unsigned char>(letter)) != 0 && !same_in_both) break;
        result_ += fmt::format("\\{}", character);
        return;
    }
    refuse(fmt::format("\\{}", character));
  }

  void property(std::string_view name, bool negated, bool in_class) {
    if (negated && in_class) {
      result_ += fmt::format("\\P{{{}}}", name);  // A class cannot subtract, so this one misses the newer characters.
    } else {
      members(property_members(name), negated, in_class);
    }
  }

  void members(std::string_view listed, bool negated, bool in_class) {
    result_ += in_class ? std::string(listed) : fmt::format("[{}{}]", negated ? "^" : "", listed);
  }

  std::string_view rest_;
  std::string result_;
  std::size_t atom_ = 0;             ///< Where in the result the last thing that can be repeated starts.
  std::vector<std::size_t> groups_;  ///< Where in the result the open groups start.
};

}  // namespace

std::string to_pcre2_dialect(std::string_view pattern) {
  return Translator(pattern).run();
}

}  // namespace quire::bpe
