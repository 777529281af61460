#include "text/message_content.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/interrupts.h"

namespace quire {

void MessageContent::add_part(MarkedText text) {
  if (!text.text.empty()) parts_.push_back({std::move(text)});
}

void MessageContent::add_image() {
  parts_.push_back({.is_image = true});
  ++images_;
}

void MessageContent::extend(MarkedText text) {
  if (parts_.empty() || parts_.back().is_image) return add_part(std::move(text));
  parts_.back().text.add(text);
}

void MessageContent::append(std::string_view separator, MessageContent other) {
  if (has_text() && other.has_text()) extend({std::string(separator)});
  for (Part& part : other.parts_) {
    check_interrupts();
    if (part.is_image) {
      add_image();
    } else if (&part == other.parts_.data()) {
      extend(std::move(part.text));
    } else {
      add_part(std::move(part.text));
    }
  }
}

void MessageContent::prepend(MarkedText text) {
  MessageContent rest = std::exchange(*this, MessageContent(std::move(text)));
  append("", std::move(rest));
}

MarkedText MessageContent::take_text() {
  MarkedText whole;
  for (Part& part : parts_) {
    check_interrupts();
    if (whole.text.empty()) {
      whole = std::move(part.text);
    } else if (!part.is_image) {
      whole.add(kBetweenParts);
      whole.add(part.text);
    }
  }
  std::erase_if(parts_, [](const Part& part) { return !part.is_image; });
  return whole;
}

std::size_t MessageContent::take_images() {
  std::erase_if(parts_, [](const Part& part) { return part.is_image; });
  return std::exchange(images_, 0);
}

bool MessageContent::has_markup() const {
  return std::ranges::any_of(parts_, [](const Part& part) { return !part.text.own.empty(); });
}

Json MessageContent::as_list(bool as_they_are) const {
  Json list = Json::array();
  const auto add_text = [&list](const std::string& text) {
    Json& added = list.emplace_back();
    added["type"] = "text";
    added["text"] = text;
  };
  bool follows_text = false;
  for (const Part& part : parts_) {
    check_interrupts();
    if (part.is_image) {
      list.emplace_back()["type"] = "image";
    } else if (follows_text && !as_they_are) {
      list.back()["text"].get_ref<std::string&>().append(kBetweenParts).append(part.text.text);
    } else {
      add_text(part.text.text);
    }
    follows_text = !part.is_image;
  }
  if (list.empty()) add_text("");
  return list;
}

}  // namespace quire
