#include <cstdio>
#include <string>
#include <vector>

// clang-format off: jerror.h depends on the configuration that jpeglib.h brings in.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "image/codec.h"

namespace quire::codec {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kJpegName = "JPEG";

constexpr int kEndOfImage = 0xD9;
constexpr int kStartOfScan = 0xDA;
constexpr int kMetadataSegment = 0xE1;

bool starts_frame(int marker) {
  return (marker & 0xF0) == 0xC0 && marker != 0xC4 && marker != 0xC8 && marker != 0xCC;
}

/// Stuffed bytes, reserved codes and restarts have no segment after them.
bool has_segment(int marker) {
  return marker >= 0xC0 && (marker < 0xD0 || marker > kEndOfImage);
}

/// Takes everything up to and including the next marker off `rest`.
int take_marker(std::string_view& rest) {
  const std::size_t at = rest.find_first_not_of('\xFF', rest.find('\xFF'));
  if (at == std::string_view::npos) fail_cut(kJpegName);
  const auto marker = static_cast<std::uint8_t>(rest[at]);
  rest.remove_prefix(at + 1);
  return marker;
}

std::string_view take_segment(std::string_view& rest) {
  const std::size_t length = big_endian(rest.substr(0, 2));
  if (rest.size() < 2 || rest.size() < length) fail_cut(kJpegName);
  if (length < 2) fail_damaged(kJpegName, "a segment has an impossible length");
  const std::string_view segment = rest.substr(2, length - 2);
  rest.remove_prefix(length);
  return segment;
}

/// As in Pillow, EXIF may go on over several segments, and the last XMP packet counts.
struct JpegMetadata {
  void add(std::string_view segment) {
    constexpr std::string_view kExif = "Exif\0\0"sv;
    if (segment.starts_with(kExif)) exif += segment.substr(kExif.size(), kMostMetadataBytes - exif.size());
    if (segment.starts_with("http://ns.adobe.com/xap/1.0/\0"sv)) xmp = segment;
  }

  std::string exif;
  std::string_view xmp;
};

/// libjpeg's state.
struct Decompressor : ErrorJump {
  static_assert(sizeof message >= JMSG_LENGTH_MAX);

  Decompressor() : ErrorJump{kJpegName} {
    state.err = jpeg_std_error(&errors);
    state.client_data = this;
    errors.error_exit = give_up;
    errors.emit_message = judge_warning;
  }
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  ~Decompressor() { jpeg_destroy_decompress(&state); }

  [[noreturn]] static void give_up(j_common_ptr common) {
    auto& self = *static_cast<Decompressor*>(common->client_data);
    common->err->format_message(common, self.message.data());
    std::longjmp(self.escape, 1);
  }

  /// After these libjpeg would make pixels up. Its other warnings are about quirks that real cameras have.
  static void judge_warning(j_common_ptr common, int /*level*/) {
    const int code = common->err->msg_code;
    if (code == JWRN_HIT_MARKER || code == JWRN_JPEG_EOF || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) {
      give_up(common);
    }
  }

  jpeg_decompress_struct state{};
  jpeg_error_mgr errors{};
};

/// Files hold inks inverted, as Adobe's programs write them: 255 is no ink.
void inks_to_rgb(const std::uint8_t* inks, int count, std::uint8_t* rgb) {
  for (int x = 0; x < count; ++x) {
    for (int channel = 0; channel < 3; ++channel) {
      rgb[3 * x + channel] = (inks[4 * x + channel] * inks[4 * x + 3] + 127) / 255;
    }
  }
}

}  // namespace

Header read_jpeg_header(std::string_view file) {
  Header header{.scans = 0};
  std::string_view frame;  // Precision 1, height 2, width 2, components 1.
  bool progressive = false;
  JpegMetadata metadata;
  std::string_view rest = file.substr(2);
  for (int marker = take_marker(rest); marker != kEndOfImage; marker = take_marker(rest)) {
    if (!has_segment(marker)) continue;
    const std::string_view segment = take_segment(rest);
    if (marker == kStartOfScan) ++header.scans;
    if (marker == kMetadataSegment && header.scans == 0) metadata.add(segment);
    if (starts_frame(marker) && frame.empty()) {
      frame = segment;
      progressive = (marker & 3) == 2;
    }
  }
  if (frame.size() < 6 || header.scans == 0) fail_damaged(kJpegName, "it holds no image");
  header.orientation = Orientation::read(metadata.exif, metadata.xmp);
  header.height = big_endian(frame.substr(1, 2));
  header.width = big_endian(frame.substr(3, 2));
  // With several scans, libjpeg keeps every coefficient until the last.
  const auto components = static_cast<int>(big_endian(frame.substr(5, 1)));
  header.bytes_per_pixel = 3 + (progressive || header.scans > 1 ? 2 * components : 0);
  return header;
}

Bitmap decode_jpeg(std::string_view file, Extent size) {
  Decompressor decompressor;
  jpeg_decompress_struct& state = decompressor.state;
  decompressor.run([&] {
    jpeg_create_decompress(&state);
    jpeg_mem_src(&state, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_read_header(&state, TRUE);
  });
  if (Extent{static_cast<int>(state.image_width), static_cast<int>(state.image_height)} != size) {
    fail_damaged(kJpegName, "it declares two sizes");
  }
  // libjpeg would keep every coefficient for scans that never come, which the header has not counted.
  if (state.progressive_mode == FALSE && state.comps_in_scan < state.num_components &&
      read_jpeg_header(file).scans == 1) {
    fail_damaged(kJpegName, "a colour component has no scan");
  }
  const bool has_inks = state.num_components == 4;
  state.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  decompressor.run([&] { jpeg_start_decompress(&state); });

  // The vector grows with the rows, so a file that only declares them costs no resident memory.
  Bitmap bitmap{size};
  bitmap.rgb.reserve(size.pixels() * 3);
  std::vector<std::uint8_t> inks(has_inks ? size.width * 4 : 0);
  for (int y = 0; y < size.height; ++y) {
    bitmap.rgb.resize(bitmap.rgb.size() + size.width * 3);
    JSAMPROW row = has_inks ? inks.data() : bitmap.at(0, y);
    decompressor.run([&] { jpeg_read_scanlines(&state, &row, 1); });
    if (has_inks) inks_to_rgb(inks.data(), size.width, bitmap.at(0, y));
  }
  return bitmap;
}

}  // namespace quire::codec
