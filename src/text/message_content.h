#pragma once

#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/json.h"
#include "text/reply/call_text.h"

namespace quire {

/// What stands between two text parts, unless the template puts something there itself.
inline constexpr std::string_view kBetweenParts = "\n";

/// A message's text parts and images, while it is being fitted to a template. Text parts never run together.
class MessageContent {
 public:
  MessageContent() = default;
  explicit MessageContent(MarkedText text) { add_part(std::move(text)); }

  /// An empty text is no part.
  void add_part(MarkedText text);
  void add_image();

  /// Makes the last part longer, if it is a text.
  void extend(MarkedText text);

  /// `separator` comes between the two if both have text. Texts that meet become one part.
  void append(std::string_view separator, MessageContent other);
  void prepend(MarkedText text);

  /// Both remove what they give: the joined text, and the number of images.
  MarkedText take_text();
  std::size_t take_images();

  bool has_text() const { return parts_.size() > images_; }
  bool has_markup() const;
  std::size_t image_count() const { return images_; }
  std::size_t part_count() const { return parts_.size(); }
  bool opens_with_image() const { return !parts_.empty() && parts_.front().is_image; }

  /// A list of at least one part, as templates take it. Texts that meet are joined, unless `as_they_are`.
  Json as_list(bool as_they_are) const;

 private:
  struct Part {
    MarkedText text;
    bool is_image = false;
  };

  std::vector<Part> parts_;
  std::size_t images_ = 0;
};

}  // namespace quire
