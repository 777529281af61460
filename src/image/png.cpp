#include <cstdio>
#include <cstring>

#include <png.h>

#include "base/error.h"
#include "image/codec.h"
#include "image/png_metadata.h"

namespace quire::codec {
namespace {

constexpr std::string_view kPngName = "PNG";

/// What one row may take from the file beyond twice its own size. After the last row libpng inflates whatever
/// compressed data is left, which could otherwise be gigabytes' worth.
constexpr std::size_t kSpareRowBytes = std::size_t{256} << 10;

/// libpng's state, reading from memory.
struct Reader : ErrorJump {
  explicit Reader(std::string_view file) : ErrorJump{kPngName}, rest(file), allowance(file.size()) {}
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { png_destroy_read_struct(&state, &info, nullptr); }

  [[noreturn]] static void give_up(png_structp state, const char* reason) {
    auto& self = *static_cast<Reader*>(png_get_error_ptr(state));
    std::snprintf(self.message.data(), self.message.size(), "%s", reason);
    std::longjmp(self.escape, 1);
  }

  static void ignore(png_structp /*state*/, const char* /*warning*/) {}

  static void read(png_structp state, png_bytep bytes, std::size_t count) {
    auto& self = *static_cast<Reader*>(png_get_io_ptr(state));
    if (count > self.rest.size()) give_up(state, "its data ends early");
    if (count > self.allowance) give_up(state, "it holds far more data than its pixels need");
    std::memcpy(bytes, self.rest.data(), count);
    self.rest.remove_prefix(count);
    self.allowance -= count;
  }

  std::string_view rest;
  std::size_t allowance;
  png_structp state = nullptr;
  png_infop info = nullptr;
};

}  // namespace

Header read_png_header(std::string_view file) {
  constexpr std::size_t kFraming = 12;  // Length 4, type 4, and after the content a checksum of 4.
  Header header{.bytes_per_pixel = 4};
  PngMetadata metadata;
  std::string_view rest = file.substr(8);
  for (bool first = true;; first = false) {
    const std::size_t length = big_endian(rest.substr(0, 4));
    if (rest.size() < kFraming + length) fail_cut(kPngName);
    const std::string_view type = rest.substr(4, 4);
    const std::string_view content = rest.substr(8, length);
    rest.remove_prefix(kFraming + length);
    if (first) {
      if (type != "IHDR" || length != 13) fail_damaged(kPngName, "it does not begin with a header");
      header.width = big_endian(content.substr(0, 4));
      header.height = big_endian(content.substr(4, 4));
    }
    if (type == "IEND") break;
    // Some programs put it after the pixels, where libpng would find it too late.
    metadata.add(type, content);
  }
  header.orientation = metadata.orientation();
  return header;
}

Bitmap decode_png(std::string_view file, Extent size) {
  Reader reader(file);
  png_structp& state = reader.state;
  reader.run([&] {
    state = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reader, Reader::give_up, Reader::ignore);
    reader.info = png_create_info_struct(state);
  });
  if (reader.info == nullptr) fail(ErrorKind::io, "libpng cannot start");

  int passes = 0;
  reader.run([&] {
    png_set_read_fn(state, &reader, Reader::read);
    // Skips, without inflating them, text, profiles and all other chunks that do not decide the pixels.
    png_set_keep_unknown_chunks(state, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(state, reader.info);
    png_set_expand(state);
    png_set_strip_16(state);
    png_set_gray_to_rgb(state);
    passes = png_set_interlace_handling(state);
    png_read_update_info(state, reader.info);
  });
  const int channels = png_get_channels(state, reader.info);
  const std::size_t row_bytes = png_get_rowbytes(state, reader.info);
  check(channels >= 3 && row_bytes == static_cast<std::size_t>(size.width) * channels, "libpng gives unexpected rows");

  // The vector grows with the rows, so a file that only declares them costs no resident memory.
  Bitmap bitmap{size};
  bitmap.rgb.reserve(row_bytes * size.height);
  for (int pass = 0; pass < passes; ++pass) {
    for (int y = 0; y < size.height; ++y) {
      if (pass == 0) bitmap.rgb.resize(row_bytes * (y + 1));
      reader.allowance = 2 * row_bytes + kSpareRowBytes;
      reader.run([&] { png_read_row(state, bitmap.rgb.data() + row_bytes * y, nullptr); });
    }
  }
  if (channels == 4) flatten_on_white(bitmap);
  return bitmap;
}

}  // namespace quire::codec
