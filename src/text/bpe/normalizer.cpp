#include "text/bpe/normalizer.h"

#include <algorithm>

#include "base/error.h"
#include "base/interrupts.h"
#include "base/utf8.h"

namespace quire::bpe {
namespace {

// NFKC can make a text 11 times as long, and replacing its spaces then adds to that.
constexpr std::size_t kMaxGrowth = 16;
constexpr std::size_t kMaxAddedBytes = 1024;

/// Edits a text from left to right, and moves its literal ranges along. A text without edits is not copied.
class Editor {
 public:
  Editor(TracedText& target, std::size_t max_bytes) : target_(target), max_bytes_(max_bytes) {}

  /// As it was before any edit.
  std::string_view text() const { return target_.text; }

  void replace(ByteRange range, std::string_view content) {
    check_interrupts();
    keep_until(range.begin);
    for (; has_bound_before(range.end); ++bounds_moved_) {
      const bool inside = is_end() && bound() > range.begin;
      bound() = result_.size() + (inside ? content.size() : 0);
    }
    result_ += content;
    done_ = range.end;
    edited_ = true;
    if (result_.size() > max_bytes_) fail(ErrorKind::bad_request, "the tokenizer's normalizer inflates the text");
  }

  /// Notes that the text's first character has left nothing in its place.
  void lose_start() { target_.starts_text = false; }

  void commit() {
    if (!edited_) return;
    keep_until(text().size());
    for (; bounds_moved_ < 2 * target_.literal.size(); ++bounds_moved_) bound() = result_.size();
    target_.text = std::move(result_);
  }

 private:
  // The ranges are walked as one list of bounds: begin, end, begin, end.
  bool is_end() const { return bounds_moved_ % 2 == 1; }
  std::size_t& bound() {
    ByteRange& range = target_.literal[bounds_moved_ / 2];
    return is_end() ? range.end : range.begin;
  }
  bool has_bound_before(std::size_t offset) { return bounds_moved_ < 2 * target_.literal.size() && bound() < offset; }

  void keep_until(std::size_t offset) {
    for (; has_bound_before(offset); ++bounds_moved_) bound() = result_.size() + (std::max(bound(), done_) - done_);
    result_ += text().substr(done_, offset - done_);
  }

  TracedText& target_;
  std::size_t max_bytes_;
  std::string result_;
  std::size_t done_ = 0;
  std::size_t bounds_moved_ = 0;
  bool edited_ = false;
};

void run(const NormalForm& form, Editor& editor) {
  const std::string_view text = editor.text();
  const auto is_ascii = [](char byte) { return static_cast<unsigned char>(byte) < 0x80; };
  // ASCII is already normal and joins nothing before it, so each run of other characters stands alone, together with
  // the letter that its marks may sit on.
  for (const auto* last = text.begin(); last != text.end();) {
    const auto* first = std::find_if_not(last, text.end(), is_ascii);
    if (first == text.end()) break;
    last = std::find_if(first, text.end(), is_ascii);
    std::string_view before(first == text.begin() ? first : first - 1, last);
    const std::string normal = to_normal_form(before, form);
    if (normal == before) continue;

    // A tight edit keeps a control token beside it out of the literal ranges.
    const auto [changed, replacement] = std::ranges::mismatch(before, normal);
    const ByteRange range{static_cast<std::size_t>(changed - text.begin()),
                          static_cast<std::size_t>(last - text.begin())};
    editor.replace(range, std::string_view(replacement, normal.end()));
  }
}

void run(const Normalizer::Lowercase& /*step*/, Editor& editor) {
  const std::string_view text = editor.text();
  for (std::size_t at = 0; at < text.size();) {
    if (const auto byte = static_cast<unsigned char>(text[at]); byte < 0x80 && (byte < 'A' || byte > 'Z')) {
      ++at;
      continue;
    }
    const utf8::Character character = utf8::first(text.substr(at));
    std::string lower;
    append_lowercase(lower, character.code_point);
    if (lower != text.substr(at, character.size)) editor.replace({at, at + character.size}, lower);
    at += character.size;
  }
}

/// As in the reference, a short grapheme is looked up whole, and any other character by character.
void run(const CharacterMap& map, Editor& editor) {
  constexpr std::size_t kLongestWhole = 5;
  const std::string_view text = editor.text();
  const auto replaces = [&](std::size_t at, std::size_t size) {
    const std::optional<std::string_view> content = map.find(text.substr(at, size));
    if (content) editor.replace({at, at + size}, *content);
    return content.has_value();
  };
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t end = at + first_grapheme(text.substr(at)).size();
    if (end - at <= kLongestWhole && replaces(at, end - at)) at = end;
    while (at < end) {
      const std::size_t size = first_character(text.substr(at)).size();
      replaces(std::exchange(at, at + size), size);
    }
  }
}

void run(const Normalizer::Strip& strip, Editor& editor) {
  const std::string_view text = editor.text();
  const std::size_t left = strip.left ? leading_space(text) : 0;
  const std::size_t right = strip.right ? trailing_space(text.substr(left)) : 0;
  if (left > 0) {
    editor.replace({0, left}, "");
    editor.lose_start();
  }
  if (right > 0) editor.replace({text.size() - right, text.size()}, "");
}

void run(const Normalizer::Prepend& prepend, Editor& editor) {
  if (!editor.text().empty()) editor.replace({0, 0}, prepend.content);
}

void run(const Normalizer::Replace& replace, Editor& editor) {
  const std::size_t first_size = first_character(editor.text()).size();
  replace.pattern.for_each_match(editor.text(), [&](ByteRange match) {
    editor.replace(match, replace.content);
    // In the reference, a replacement stands where the last character of its match did.
    if (match.begin == 0 && match.end > (replace.content.empty() ? 0 : first_size)) editor.lose_start();
  });
}

}  // namespace

void Normalizer::apply(TracedText& text) const {
  const std::size_t max_bytes = kMaxGrowth * text.text.size() + kMaxAddedBytes;
  for (const auto& step : steps) {
    Editor editor(text, max_bytes);
    std::visit([&](const auto& kind) { run(kind, editor); }, step);
    editor.commit();
  }
}

}  // namespace quire::bpe
