#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>

#include "text/jinja/unicode.h"

namespace quire::jinja {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

bool is_digit(char character) {
  return character >= '0' && character <= '9';
}

/// Every line ending becomes a line feed, and the last one is dropped.
std::string normalize_lines(std::string_view source) {
  std::string text;
  for (std::size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() && {
    while (at_ < source_.size()) {
      const std::size_t tag = find_tag(at_);
      read_data(tag);
      if (tag < source_.size()) read_tag();
    }
    emit(Token::Kind::end, "", 0);
    return std::move(tokens_);
  }

 private:
  char character(std::size_t offset) const { return offset < source_.size() ? source_[offset] : '\0'; }
  bool spells(std::size_t offset, std::string_view text) const { return source_.substr(offset).starts_with(text); }

  void advance_to(std::size_t offset) {
    line_ += static_cast<int>(std::count(source_.begin() + at_, source_.begin() + offset, '\n'));
    at_ = offset;
  }

  void emit(Token::Kind kind, std::string_view text, std::size_t size) {
    tokens_.push_back({kind, std::string(text), line_});
    advance_to(at_ + size);
  }

  void emit_until(Token::Kind kind, std::size_t end) { emit(kind, source_.substr(at_, end - at_), end - at_); }

  /// Where the next tag starts, or the size.
  std::size_t find_tag(std::size_t from) const {
    for (from = source_.find('{', from); from != kNone; from = source_.find('{', from + 1)) {
      if (spells(from, "{{") || spells(from, "{%") || spells(from, "{#")) return from;
    }
    return source_.size();
  }

  /// Where the content of a tag starts.
  std::size_t after_opening(std::size_t tag) const {
    return tag + (character(tag + 2) == '-' || character(tag + 2) == '+' ? 3 : 2);
  }

  /// If the tag closes at `offset`, where the text goes on once the white space that the tag takes is skipped.
  std::optional<std::size_t> after_closing(std::size_t offset, std::string_view closing) const {
    const bool is_output = closing == "}}";
    if (character(offset) == '-' && spells(offset + 1, closing)) return skip_space(source_, offset + 3);
    if (character(offset) == '+' && spells(offset + 1, closing) && !is_output) return offset + 3;
    if (!spells(offset, closing)) return std::nullopt;
    return offset + (character(offset + 2) == '\n' && !is_output ? 3 : 2);
  }

  /// If `tag` starts a block that holds just `word`, where its closing starts.
  std::optional<std::size_t> match_block(std::size_t tag, std::string_view word) const {
    if (!spells(tag, "{%")) return std::nullopt;
    const std::size_t start = skip_space(source_, after_opening(tag));
    if (!spells(start, word)) return std::nullopt;
    const std::size_t closing = skip_space(source_, start + word.size());
    return after_closing(closing, "%}") ? std::optional(closing) : std::nullopt;
  }

  /// Emits the text up to a tag, without the white space that the tag takes.
  void read_data(std::size_t tag) {
    std::string_view data = source_.substr(at_, tag - at_);
    if (character(tag + 2) == '-') {
      data = data.substr(0, size_without_trailing_space(data));
    } else if (tag < source_.size() && !spells(tag, "{{") && character(tag + 2) != '+') {
      const std::size_t last_line = data.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && skip_space(data, last_line) == data.size()) data = data.substr(0, last_line);
    }
    if (!data.empty()) emit(Token::Kind::data, data, 0);
    advance_to(tag);
  }

  void read_tag() {
    if (spells(at_, "{#")) return skip_comment();
    if (const auto closing = match_block(at_, "raw")) return read_raw(*closing);
    const bool is_output = spells(at_, "{{");
    const std::string_view closing = is_output ? "}}" : "%}";
    const int first_line = line_;
    emit_until(is_output ? Token::Kind::output_begin : Token::Kind::block_begin, after_opening(at_));
    for (open_braces_ = 0;; read_token()) {
      advance_to(skip_space(source_, at_));
      if (at_ == source_.size()) syntax_error(first_line, "a tag lacks its '{}'", closing);
      const auto next = after_closing(at_, closing);
      if (next && (open_braces_ <= 0 || !is_output)) {
        return emit(is_output ? Token::Kind::output_end : Token::Kind::block_end, closing, *next - at_);
      }
    }
  }

  void skip_comment() {
    for (std::size_t offset = after_opening(at_); offset < source_.size(); ++offset) {
      if (const auto next = after_closing(offset, "#}")) return advance_to(*next);
    }
    syntax_error(line_, "a comment lacks its '#}}'");
  }

  void read_raw(std::size_t closing) {
    // Unlike other blocks, this one keeps the line break behind it.
    advance_to(spells(closing, "%}") ? closing + 2 : *after_closing(closing, "%}"));
    for (std::size_t tag = find_tag(at_); tag < source_.size(); tag = find_tag(tag + 1)) {
      if (const auto end = match_block(tag, "endraw")) {
        read_data(tag);
        return advance_to(*after_closing(*end, "%}"));
      }
    }
    syntax_error(line_, "'raw' lacks its 'endraw'");
  }

  void read_token() {
    const char first = source_[at_];
    if (first == '"' || first == '\'') return read_string();
    if (is_digit(first)) return read_number();
    if (const std::size_t end = after_name(at_); end > at_) return emit_until(Token::Kind::name, end);
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (spells(at_, symbol)) return emit_until(Token::Kind::symbol, at_ + 2);
    }
    if (std::string_view("+-*/%~()[]{}<>=.,:|").find(first) == kNone) {
      syntax_error(line_, "unexpected character '{}'", source_.substr(at_, character_at(source_, at_).size));
    }
    if (first == '{') ++open_braces_;
    if (first == '}') --open_braces_;
    emit_until(Token::Kind::symbol, at_ + 1);
  }

  std::size_t after_name(std::size_t offset) const {
    while (offset < source_.size()) {
      const utf8::Character next = character_at(source_, offset);
      if (next.code_point != '_' && !is_alphanumeric(next.code_point)) break;
      offset += next.size;
    }
    return offset;
  }

  std::size_t after_digits(std::size_t offset) const {
    while (is_digit(character(offset)) || (character(offset) == '_' && is_digit(character(offset + 1)))) ++offset;
    return offset;
  }

  void read_number() {
    if (source_[at_] == '0' && std::string_view("bBoOxX").find(character(at_ + 1)) != kNone) {
      return emit_until(Token::Kind::integer, after_name(at_));
    }
    const std::size_t whole = after_digits(at_);
    // `rows.0.1` is two lookups.
    if (source_[at_ - 1] == '.') return emit_until(Token::Kind::integer, whole);
    std::size_t end = character(whole) == '.' && is_digit(character(whole + 1)) ? after_digits(whole + 1) : whole;
    if (character(end) == 'e' || character(end) == 'E') {
      const std::size_t exponent = end + (character(end + 1) == '+' || character(end + 1) == '-' ? 2 : 1);
      if (is_digit(character(exponent))) end = after_digits(exponent);
    }
    emit_until(end == whole ? Token::Kind::integer : Token::Kind::real, end);
  }

  void read_string() {
    std::string text;
    std::size_t offset = at_ + 1;
    while (offset < source_.size() && source_[offset] != source_[at_]) {
      if (source_[offset] == '\\') {
        offset = read_escape(offset + 1, text);
      } else {
        text += source_[offset++];
      }
    }
    if (offset >= source_.size()) syntax_error(line_, "a string lacks its closing quote");
    emit(Token::Kind::string, text, offset + 1 - at_);
  }

  /// Decodes what follows a backslash as Python does, and returns where the string goes on.
  std::size_t read_escape(std::size_t offset, std::string& text) const {
    const char letter = character(offset);
    if (letter == '\n') return offset + 1;
    if (const std::size_t at = std::string_view("\\'\"abfnrtv").find(letter); at != kNone) {
      text += "\\'\"\a\b\f\n\r\t\v"[at];
      return offset + 1;
    }
    if (letter == 'N') syntax_error(line_, "the escape '\\N' is not supported");
    const bool is_octal = letter >= '0' && letter <= '7';
    const std::size_t size = is_octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (size == 0) {
      text += '\\';
      return offset;
    }
    const std::string_view digits = source_.substr(is_octal ? offset : offset + 1, size);
    std::uint32_t code_point = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code_point, is_octal ? 8 : 16).ptr;
    const bool is_cut = !is_octal && static_cast<std::size_t>(end - digits.data()) != size;
    if (is_cut || code_point > 0x10FFFF || (code_point >= 0xD800 && code_point <= 0xDFFF)) {
      syntax_error(line_, "the escape '\\{}{}' is no character", letter, utf8::repair(digits));
    }
    utf8::append(text, code_point);
    return end - source_.data();
  }

  std::string_view source_;
  std::size_t at_ = 0;
  int line_ = 1;
  int open_braces_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  const std::string text = normalize_lines(source);
  return Lexer(text).run();
}

}  // namespace quire::jinja
