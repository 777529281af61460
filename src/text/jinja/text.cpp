#include "text/jinja/text.h"

#include <algorithm>

namespace quire::jinja {
namespace {

bool is_ascii(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](unsigned char byte) { return byte < 0x80; });
}

/// Calls `visit` with each part of `ranges` that lies in `window`, counted from the window's start. `visit` may add
/// to `ranges` behind the window.
template <typename Visit>
void visit_overlaps(const std::vector<Stretch>& ranges, ByteRange window, Visit visit) {
  std::size_t at = std::ranges::upper_bound(ranges, window.begin, {}, &ByteRange::end) - ranges.begin();
  for (; at < ranges.size() && ranges[at].begin < window.end; ++at) {
    visit(Stretch{
        {std::max(ranges[at].begin, window.begin) - window.begin, std::min(ranges[at].end, window.end) - window.begin},
        ranges[at].origin});
  }
}

}  // namespace

Text::Text(std::shared_ptr<Buffer> buffer, std::size_t begin)
    : buffer_(std::move(buffer)), view_(std::string_view(buffer_->bytes).substr(begin)) {}

Text Text::constant(std::string_view bytes) {
  auto buffer = std::make_shared<Buffer>();
  buffer->bytes = bytes;
  buffer->ascii = is_ascii(bytes);
  return Text(std::move(buffer));
}

Text Text::copy_of(std::string_view bytes, Origin origin, Budget& budget) {
  TextBuilder builder(budget);
  builder.append(bytes, origin);
  return std::move(builder).finish();
}

Text Text::concatenate(const Text& left, const Text& right, Budget& budget) {
  if (left.empty()) return right.with_markup(false);
  const Buffer& buffer = *left.buffer_;
  const bool ends_buffer = left.offset() + left.size() == buffer.bytes.size();
  if (buffer.charge && ends_buffer && right.size() <= buffer.bytes.capacity() - buffer.bytes.size()) {
    TextBuilder(left.buffer_).append(right);
    return Text(left.buffer_, left.offset());
  }
  TextBuilder builder(budget);
  builder.reserve(left.size() + right.size() + left.size() / 2);
  builder.append(left);
  builder.append(right);
  return std::move(builder).finish();
}

Text Text::slice(std::size_t begin, std::size_t end) const {
  Text part = *this;
  end = std::min(end, size());
  begin = std::min(begin, end);
  part.view_ = view_.substr(begin, end - begin);
  return part;
}

Text Text::with_markup(bool markup) const {
  Text text = *this;
  text.markup_ = markup;
  return text;
}

std::vector<Stretch> Text::stretches() const {
  std::vector<Stretch> stretches;
  if (empty()) return stretches;
  visit_overlaps(buffer_->from_request, {offset(), offset() + size()},
                 [&](const Stretch& stretch) { stretches.push_back(stretch); });
  return stretches;
}

std::vector<ByteRange> Text::from_request() const {
  std::vector<ByteRange> ranges;
  for (const Stretch& stretch : stretches()) {
    if (ranges.empty() || ranges.back().end != stretch.begin) ranges.push_back({stretch.begin, stretch.end});
    ranges.back().end = stretch.end;
  }
  return ranges;
}

TextBuilder::TextBuilder(Budget& budget) : buffer_(std::make_shared<Text::Buffer>()) {
  budget.step(4);
  buffer_->charge.emplace(budget).add(sizeof(Text::Buffer));
}

void TextBuilder::reserve(std::size_t bytes) {
  const std::size_t capacity = buffer_->bytes.capacity();
  if (bytes <= capacity) return;
  bytes = std::max(bytes, 2 * capacity);
  buffer_->charge->add(bytes - capacity);
  buffer_->bytes.reserve(bytes);
}

void TextBuilder::append(std::string_view bytes, Origin origin) {
  const std::size_t begin = buffer_->bytes.size();
  append_bytes(bytes);
  buffer_->ascii = buffer_->ascii && is_ascii(bytes);
  if (origin != Origin::trusted && !bytes.empty()) mark({begin, begin + bytes.size()}, origin);
}

void TextBuilder::append(const Text& text) {
  if (text.empty()) return;
  const std::size_t begin = buffer_->bytes.size();
  append_bytes(text.view());
  buffer_->ascii = buffer_->ascii && text.known_ascii();
  visit_overlaps(text.buffer_->from_request, {text.offset(), text.offset() + text.size()},
                 [&](const Stretch& stretch) { mark({begin + stretch.begin, begin + stretch.end}, stretch.origin); });
}

void TextBuilder::append_repeated(const Text& text, std::size_t count) {
  if (text.empty()) return;
  budget().check_text_size(count);
  budget().check_text_size(count * text.size());
  for (; count > 0; --count) append(text);
}

void TextBuilder::append_bytes(std::string_view bytes) {
  const std::size_t size = buffer_->bytes.size() + bytes.size();
  budget().check_text_size(size);
  budget().scan(bytes.size());
  reserve(size);
  buffer_->bytes += bytes;
}

void TextBuilder::mark(ByteRange range, Origin origin) {
  std::vector<Stretch>& ranges = buffer_->from_request;
  if (!ranges.empty() && ranges.back().end == range.begin && ranges.back().origin == origin) {
    ranges.back().end = range.end;
    return;
  }
  budget().step();
  buffer_->charge->add(2 * sizeof(Stretch));
  ranges.push_back({range, origin});
}

}  // namespace quire::jinja
