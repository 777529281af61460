#include "text/reply/literals.h"

#include <cmath>
#include <cstdlib>

#include "base/json_writer.h"
#include "base/utf8.h"

namespace quire::reply {
namespace {

constexpr std::size_t kMaxNumberBytes = 512;

constexpr bool is_decimal(int byte) {
  return byte >= '0' && byte <= '9';
}

Step<char32_t> read_hexadecimal(Input& input, int digits) {
  char32_t value = 0;
  for (int count = 0; count < digits; ++count) {
    const int next = co_await input.peek();
    const int letter = next | 0x20;
    if (!is_decimal(next) && (letter < 'a' || letter > 'f')) throw Malformed();
    value = value * 16 + (is_decimal(next) ? next - '0' : letter - 'a' + 10);
    input.pass();
  }
  co_return value;
}

Step<std::string> read_code_point(Input& input, int digits) {
  char32_t code_point = co_await read_hexadecimal(input, digits);
  if (code_point >= 0xD800 && code_point < 0xDC00) {
    if (!co_await input.take("\\u")) throw Malformed();
    const char32_t low = co_await read_hexadecimal(input, 4);
    if (low < 0xDC00 || low > 0xDFFF) throw Malformed();
    code_point = 0x10000 + ((code_point - 0xD800) << 10) + (low - 0xDC00);
  }
  if (code_point > 0x10FFFF || (code_point >= 0xD800 && code_point <= 0xDFFF)) throw Malformed();
  std::string character;
  utf8::append(character, code_point);
  co_return character;
}

/// Reads what follows a backslash.
Step<std::string> read_escape(Input& input, Notation notation) {
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  const int next = co_await input.peek();
  if (const std::size_t at = kLetters.find(static_cast<char>(next)); at != std::string_view::npos) {
    input.pass();
    co_return std::string(1, kMeanings[at]);
  }
  if (co_await input.take("u")) co_return co_await read_code_point(input, 4);
  if (notation == Notation::json || next == kEnd) throw Malformed();
  if (co_await input.take("x")) co_return co_await read_code_point(input, 2);
  if (co_await input.take("U")) co_return co_await read_code_point(input, 8);
  if (co_await input.take("'")) co_return "'";
  co_return "\\";
}

bool is_quote(int byte, Notation notation) {
  return byte == '"' || (byte == '\'' && notation == Notation::python);
}

/// Gives the text of a string to `sink`, from after its opening quote.
Step<> read_quoted(Input& input, Notation notation, int quote, const JsonSink& sink) {
  while (true) {
    const int next = co_await input.peek();
    if (next == kEnd) throw Malformed();
    const std::string_view byte = input.pass();
    if (next == quote) co_return;
    if (next != '\\') {
      sink(byte);
    } else {
      sink(co_await read_escape(input, notation));
    }
  }
}

Step<> copy_string(Input& input, Notation notation, const JsonSink& sink) {
  const int quote = co_await input.peek();
  if (!is_quote(quote, notation)) throw Malformed();
  input.pass();
  sink("\"");
  const JsonSink escaping = [&sink](std::string_view text) { sink(escape_json(text)); };
  co_await read_quoted(input, notation, quote, escaping);
  sink("\"");
}

Step<> read_digits(Input& input, std::string& number) {
  int next = co_await input.peek();
  if (!is_decimal(next)) throw Malformed();
  for (; is_decimal(next); next = co_await input.peek()) {
    if (number.size() > kMaxNumberBytes) throw Malformed();
    number += input.pass();
  }
}

Step<> copy_number(Input& input, const JsonSink& sink) {
  std::string number;
  if (co_await input.sees("-")) number += input.pass();
  if (co_await input.sees("0")) {
    number += input.pass();
  } else {
    co_await read_digits(input, number);
  }
  if (co_await input.sees(".")) {
    number += input.pass();
    co_await read_digits(input, number);
  }
  if (const int next = co_await input.peek(); next == 'e' || next == 'E') {
    number += input.pass();
    if (const int sign = co_await input.peek(); sign == '+' || sign == '-') number += input.pass();
    co_await read_digits(input, number);
  }
  if (!std::isfinite(std::strtod(number.c_str(), nullptr))) throw Malformed();
  sink(number);
}

/// Copies an array or an object, from after its opening bracket.
Step<> copy_members(Input& input, Notation notation, std::string_view closing, const JsonSink& sink, int depth) {
  if (depth >= kMaxValueDepth) throw Malformed();
  const bool is_object = closing == "}";
  sink(is_object ? "{" : "[");
  for (bool is_first = true;; is_first = false) {
    co_await input.skip_space();
    if (co_await input.take(closing)) break;
    if (!is_first) {
      co_await input.expect(",");
      co_await input.skip_space();
      if (notation == Notation::python) {
        if (co_await input.take(closing)) break;
      }
      sink(", ");
    }
    if (is_object) {
      co_await copy_string(input, notation, sink);
      co_await input.expect(":");
      sink(": ");
    }
    co_await copy_value(input, notation, sink, depth + 1);
  }
  sink(is_object ? "}" : "]");
}

struct Word {
  std::string_view json;
  std::string_view python;
};

constexpr Word kWords[] = {{"true", "True"}, {"false", "False"}, {"null", "None"}};

Step<> copy_whole_text(Input& input, Notation notation, const JsonSink& sink) {
  // It becomes an argument, which is one level down.
  co_await copy_value(input, notation, sink, 1);
  co_await input.skip_space();
  const int next = co_await input.peek();
  if (next != kEnd) throw Malformed();
}

}  // namespace

Step<> copy_value(Input& input, Notation notation, const JsonSink& sink, int depth) {
  co_await input.skip_space();
  const int next = co_await input.peek();
  if (is_quote(next, notation)) co_return co_await copy_string(input, notation, sink);
  if (next == '{' || next == '[' || (next == '(' && notation == Notation::python)) {
    input.pass();
    const std::string_view closing = next == '{' ? "}" : next == '[' ? "]" : ")";
    co_return co_await copy_members(input, notation, closing, sink, depth);
  }
  for (const Word& word : kWords) {
    const std::string_view spelling = notation == Notation::python && next == word.python[0] ? word.python : word.json;
    if (co_await input.take(spelling)) co_return sink(word.json);
  }
  co_await copy_number(input, sink);
}

Step<std::string> read_string(Input& input, std::size_t max_bytes) {
  co_await input.expect("\"");
  std::string text;
  const JsonSink gather = [&text, max_bytes](std::string_view piece) {
    if (piece.front() != kControl) text += piece;
    if (text.size() > max_bytes) throw Malformed();
  };
  co_await read_quoted(input, Notation::json, '"', gather);
  co_return text;
}

std::optional<std::string> json_of_literal(std::string_view text, Notation notation) {
  Input input;
  input.append(text);
  input.close();
  std::string json;
  const JsonSink gather = [&json](std::string_view piece) { json += piece; };
  try {
    copy_whole_text(input, notation, gather).result();
  } catch (const Malformed&) {
    return std::nullopt;
  }
  return json;
}

std::string escape_json(std::string_view text) {
  std::string escaped;
  for (const unsigned char byte : text) {
    if (needs_json_escape(byte)) {
      append_json_escape(escaped, byte);
    } else {
      escaped += static_cast<char>(byte);
    }
  }
  return escaped;
}

}  // namespace quire::reply
