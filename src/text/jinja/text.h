#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/budget.h"
#include "text/jinja/unicode.h"
#include "text/tokenizer.h"

namespace quire::jinja {

/// All but the first are the request's. Each of a chat's messages has its own, from `first_message` on.
enum class Origin { trusted, request, first_message };

constexpr Origin origin_of_message(std::size_t index) {
  return static_cast<Origin>(static_cast<std::size_t>(Origin::first_message) + index);
}

/// Bytes of a text that came from one part of the request.
struct Stretch : ByteRange {
  Origin origin = Origin::request;
};

/// An immutable UTF-8 string that knows which of its bytes came from the request. It is a window on a shared buffer,
/// so copies and slices take constant time. Offsets count bytes.
class Text {
 public:
  Text() = default;

  /// Trusted text outside any budget, which threads may share: a template's constants and named tokens.
  static Text constant(std::string_view bytes);

  static Text copy_of(std::string_view bytes, Origin origin, Budget& budget);

  /// Takes amortised time in proportion to `right`, so that a template can gather its output in a variable.
  static Text concatenate(const Text& left, const Text& right, Budget& budget);

  std::string_view view() const { return view_; }
  std::size_t size() const { return view_.size(); }
  bool empty() const { return view_.empty(); }

  /// The bytes [begin, end), as far as they exist.
  Text slice(std::size_t begin, std::size_t end = std::string_view::npos) const;

  /// True only if every character is one byte. It may be false even then.
  bool known_ascii() const { return !buffer_ || buffer_->ascii; }

  /// Whether this is what the filters `safe` and `escape` give, to which `+` adds other text HTML-escaped.
  bool is_markup() const { return markup_; }
  Text with_markup(bool markup) const;

  /// Both are sorted and disjoint. In the second, those that touch are joined.
  std::vector<Stretch> stretches() const;
  std::vector<ByteRange> from_request() const;

 private:
  friend class TextBuilder;

  /// Once a Text refers to a buffer, its bytes stay where they are. More may follow them, within the capacity.
  struct Buffer {
    std::string bytes;
    std::vector<Stretch> from_request;
    bool ascii = true;
    std::optional<MemoryCharge> charge;  ///< Empty for a constant.
  };

  explicit Text(std::shared_ptr<Buffer> buffer, std::size_t begin = 0);

  std::size_t offset() const { return view_.data() - buffer_->bytes.data(); }

  std::shared_ptr<Buffer> buffer_;
  std::string_view view_;
  bool markup_ = false;
};

/// Makes a Text from pieces, each of which keeps its origin.
class TextBuilder {
 public:
  explicit TextBuilder(Budget& budget);

  void reserve(std::size_t bytes);

  void append(std::string_view bytes, Origin origin = Origin::trusted);
  void append(const Text& text);
  void append_repeated(const Text& text, std::size_t count);

  /// Calls `map(character, offset, out)` for each character of `text`. What it adds to the string `out` is appended
  /// with that character's origin.
  template <typename Map>
  void append_mapped(const Text& text, Map map);

  Text finish() && { return Text(std::move(buffer_)); }

  Budget& budget() const { return buffer_->charge->budget(); }

 private:
  friend class Text;

  explicit TextBuilder(std::shared_ptr<Text::Buffer> buffer) : buffer_(std::move(buffer)) {}

  void append_bytes(std::string_view bytes);
  void mark(ByteRange range, Origin origin);

  std::shared_ptr<Text::Buffer> buffer_;
};

template <typename Map>
void TextBuilder::append_mapped(const Text& text, Map map) {
  // Mapped text reaches the budget in small portions, however much `map` enlarges it.
  constexpr std::size_t kPortion = 4096;
  budget().scan(text.size());
  std::string mapped;
  std::size_t at = 0;
  const auto map_until = [&](std::size_t end, Origin origin) {
    while (at < end) {
      const utf8::Character character = character_at(text.view(), at);
      map(character.code_point, at, mapped);
      at += character.size;
      if (at >= end || mapped.size() >= kPortion) {
        append(mapped, origin);
        mapped.clear();
      }
    }
  };
  for (const Stretch& stretch : text.stretches()) {
    map_until(stretch.begin, Origin::trusted);
    map_until(stretch.end, stretch.origin);
  }
  map_until(text.size(), Origin::trusted);
}

}  // namespace quire::jinja
