#pragma once

#include <concepts>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/format.h>

namespace quire {

/// Whether a JSON string may hold the character only as an escape.
constexpr bool needs_json_escape(char32_t character) {
  return character < ' ' || character == '"' || character == '\\';
}

/// Appends the shortest escape of any character, as Python's `json.dumps` spells it.
void append_json_escape(std::string& out, char32_t character);

/// Appends compact JSON to a string, without building a document. Values written side by side get commas between them,
/// so a writer's text can also be the inside of a list that `splice` later puts in its place.
class JsonWriter {
 public:
  /// Invalid UTF-8 becomes U+FFFD.
  JsonWriter& value(std::string_view text);
  JsonWriter& value(const char* text) { return value(std::string_view(text)); }
  JsonWriter& value(std::nullptr_t) { return splice("null"); }

  /// The fewest digits that read back as the same float, which must be finite.
  JsonWriter& value(float number);

  template <std::integral Integer>
  JsonWriter& value(Integer number) {
    return splice(fmt::to_string(number));
  }

  template <typename Value>
  JsonWriter& value(const std::optional<Value>& content) {
    return content ? value(*content) : value(nullptr);
  }

  JsonWriter& key(std::string_view name);

  template <typename Value>
  JsonWriter& member(std::string_view name, const Value& content) {
    return key(name).value(content);
  }

  /// `fill` writes what is inside.
  JsonWriter& object(std::invocable auto&& fill) { return enclose('{', fill, '}'); }
  JsonWriter& array(std::invocable auto&& fill) { return enclose('[', fill, ']'); }

  template <typename Range>
  JsonWriter& array_of(const Range& values) {
    return array([&] {
      for (const auto& item : values) value(item);
    });
  }

  /// Adds text that is JSON already.
  JsonWriter& splice(std::string_view json);

  void reserve(std::size_t bytes) { text_.reserve(bytes); }

  const std::string& text() const { return text_; }
  std::string take() { return std::exchange(text_, {}); }

 private:
  void separate();

  JsonWriter& enclose(char open, auto& fill, char close) {
    separate();
    text_ += open;
    fill();
    text_ += close;
    return *this;
  }

  std::string text_;
};

}  // namespace quire
