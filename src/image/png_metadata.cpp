#include "image/png_metadata.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include <zlib.h>

#include "base/strings.h"
#include "image/codec.h"

namespace quire::codec {
namespace {

/// Three lines of heading, then the bytes in hexadecimal.
std::string from_hex_profile(std::string_view profile) {
  for (int line = 0; line < 3; ++line) take_line(profile);
  std::string digits(profile);
  std::erase_if(digits, [](unsigned char letter) { return std::isspace(letter) != 0; });
  std::string bytes;
  for (std::size_t at = 0; at + 2 <= digits.size(); at += 2) {
    const char* pair = digits.data() + at;
    std::uint8_t byte = 0;
    if (std::from_chars(pair, pair + 2, byte, 16).ptr != pair + 2) return {};
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace

std::string PngMetadata::Text::read() const {
  if (!deflated) return std::string(bytes.substr(0, kMostMetadataBytes));
  std::string text(kMostMetadataBytes, '\0');
  uLongf size = text.size();
  const int status = uncompress(reinterpret_cast<Bytef*>(text.data()), &size,
                                reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  text.resize(status == Z_OK || status == Z_BUF_ERROR ? size : 0);  // The second means that there was more.
  return text;
}

void PngMetadata::add(std::string_view type, std::string_view content) {
  if (type == "IDAT") past_pixels_ = true;
  if (type == "fcTL" && past_pixels_) past_first_frame_ = true;
  if (past_first_frame_) return;
  if (type == "eXIf") exif_ = {content};
  if (type == "tEXt" || type == "zTXt" || type == "iTXt") add_text(type, content);
}

void PngMetadata::add_text(std::string_view type, std::string_view content) {
  const std::string_view keyword = take_field(content, '\0');
  const bool international = type == "iTXt";
  const bool deflated = international ? !content.starts_with('\0') : type == "zTXt";
  if (international) {
    content.remove_prefix(std::min<std::size_t>(2, content.size()));  // Whether and how it is compressed.
    take_field(content, '\0');                                        // The language,
    take_field(content, '\0');                                        // and the keyword in it.
  } else if (deflated) {
    take_field(content, '\0');  // The method of compression, which is 0.
  }
  if (keyword == "exif") exif_ = {content, deflated};
  if (keyword == "Raw profile type exif") hex_exif_ = {content, deflated};
  if (keyword == "XML:com.adobe.xmp") xmp_ = {content, deflated};
}

Orientation PngMetadata::orientation() const {
  return Orientation::read(exif_.bytes.empty() ? from_hex_profile(hex_exif_.read()) : exif_.read(), xmp_.read());
}

}  // namespace quire::codec
