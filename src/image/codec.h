#pragma once

// What the formats share. Only this layer includes it.

#include <array>
#include <csetjmp>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "image/orientation.h"
#include "spec/image.h"

namespace quire::codec {

/// Of an EXIF block or XMP packet that must be inflated or joined, only so much is read.
inline constexpr std::size_t kMostMetadataBytes = std::size_t{1} << 20;

/// What a file's framing declares. Nothing in it has met the limits yet.
struct Header {
  std::int64_t width = 0;  ///< As stored, before orientation.
  std::int64_t height = 0;
  Orientation orientation;
  int scans = 1;
  int bytes_per_pixel = 0;  ///< The most that the decoder and its library hold together.
};

/// Each walks a file that begins with its format's signature, to its end; a GIF, to the end of its first frame. They
/// throw Error(bad_request).
Header read_gif_header(std::string_view file);
Header read_jpeg_header(std::string_view file);
Header read_png_header(std::string_view file);
Header read_webp_header(std::string_view file);

/// Each decodes a file whose header gave `size`, and refuses it if the library finds another.
Bitmap decode_gif(std::string_view file, Extent size);
Bitmap decode_jpeg(std::string_view file, Extent size);
Bitmap decode_png(std::string_view file, Extent size);
Bitmap decode_webp(std::string_view file, Extent size);

[[noreturn]] void fail_cut(std::string_view format);
[[noreturn]] void fail_damaged(std::string_view format, std::string_view reason);

/// Turns a bitmap whose vector holds RGBA into RGB, as seen over white.
void flatten_on_white(Bitmap& bitmap);

/// The number that at most four bytes spell.
constexpr std::uint32_t big_endian(std::string_view bytes) {
  std::uint32_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<std::uint8_t>(byte);
  return number;
}

constexpr std::uint32_t little_endian(std::string_view bytes) {
  std::uint32_t number = 0;
  for (std::size_t at = bytes.size(); at-- > 0;) number = number << 8 | static_cast<std::uint8_t>(bytes[at]);
  return number;
}

/// Where a C library's error handler leaves its `message`, and jumps to.
struct ErrorJump {
  /// Runs calls into the library, and refuses the file if they jump. The jump runs no destructor, so `calls` may have
  /// no local variable that needs one.
  void run(const auto& calls) {
    if (setjmp(escape) != 0) fail_damaged(format, message.data());
    calls();
  }

  std::string_view format;
  std::jmp_buf escape{};
  std::array<char, 200> message{};
};

}  // namespace quire::codec
