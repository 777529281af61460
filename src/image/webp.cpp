#include <vector>

#include <webp/decode.h>

#include "image/codec.h"

namespace quire::codec {
namespace {

constexpr std::string_view kWebpName = "WebP";

/// The image, or the first frame of an animation, and where it lies on the canvas.
struct Contents {
  Extent canvas;
  std::string_view frame;
  int left = 0;
  int top = 0;
  std::string_view exif;
  std::string_view xmp;
};

const std::uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const std::uint8_t*>(text.data());
}

WebPBitstreamFeatures features_of(std::string_view data) {
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(bytes_of(data), data.size(), &features) != VP8_STATUS_OK) {
    fail_damaged(kWebpName, "its header is not valid");
  }
  return features;
}

Contents contents_of(std::string_view file) {
  constexpr std::size_t kChunkHeader = 8;   // Type 4, length 4.
  constexpr std::size_t kFrameHeader = 16;  // Half of left 3, half of top 3, then size, duration and flags.
  constexpr std::uint32_t kHasXmp = 4;
  constexpr std::uint32_t kHasExif = 8;
  const std::size_t declared = kChunkHeader + little_endian(file.substr(4, 4));
  if (file.size() < declared) fail_cut(kWebpName);
  file = file.substr(0, declared);

  Contents contents;
  std::string_view first_frame;
  std::uint32_t flags = 0;
  for (std::size_t at = 12; at + kChunkHeader <= file.size();) {
    const std::string_view type = file.substr(at, 4);
    const std::size_t length = little_endian(file.substr(at + 4, 4));
    const std::string_view content = file.substr(at + kChunkHeader, length);
    if (type == "EXIF" && (flags & kHasExif) != 0 && contents.exif.empty()) contents.exif = content;
    if (type == "XMP " && (flags & kHasXmp) != 0 && contents.xmp.empty()) contents.xmp = content;
    if (type == "ANMF" && first_frame.empty()) first_frame = content;
    if (type == "VP8X" && at == 12 && content.size() >= 10) {
      flags = little_endian(content.substr(0, 1));
      contents.canvas = {1 + static_cast<int>(little_endian(content.substr(4, 3))),
                         1 + static_cast<int>(little_endian(content.substr(7, 3)))};
    }
    at += kChunkHeader + length + length % 2;
  }

  contents.frame = file;
  if (first_frame.size() > kFrameHeader) {
    contents.frame = first_frame.substr(kFrameHeader);
    contents.left = 2 * static_cast<int>(little_endian(first_frame.substr(0, 3)));
    contents.top = 2 * static_cast<int>(little_endian(first_frame.substr(3, 3)));
  }
  if (contents.canvas == Extent{}) {
    const WebPBitstreamFeatures features = features_of(file);
    contents.canvas = {features.width, features.height};
  }
  return contents;
}

}  // namespace

Header read_webp_header(std::string_view file) {
  const Contents contents = contents_of(file);
  // Beside the result, libwebp may hold a lossless image of four bytes a pixel, a plane of alpha, and their tables.
  return {.width = contents.canvas.width,
          .height = contents.canvas.height,
          .orientation = Orientation::read(contents.exif, contents.xmp),
          .bytes_per_pixel = 10};
}

Bitmap decode_webp(std::string_view file, Extent size) {
  const Contents contents = contents_of(file);
  const WebPBitstreamFeatures frame = features_of(contents.frame);
  if (contents.left + frame.width > size.width || contents.top + frame.height > size.height) {
    fail_damaged(kWebpName, "its first frame lies outside its canvas");
  }

  // What a frame leaves uncovered is transparent.
  const bool has_alpha = frame.has_alpha != 0 || Extent{frame.width, frame.height} != size;
  const int channels = has_alpha ? 4 : 3;
  Bitmap bitmap{size, std::vector<std::uint8_t>(size.pixels() * channels)};
  const std::size_t offset = (std::int64_t{contents.top} * size.width + contents.left) * channels;
  const auto decode = has_alpha ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode(bytes_of(contents.frame), contents.frame.size(), bitmap.rgb.data() + offset, bitmap.rgb.size() - offset,
             size.width * channels) == nullptr) {
    fail_damaged(kWebpName, "its pixel data is not valid");
  }
  if (has_alpha) flatten_on_white(bitmap);
  return bitmap;
}

}  // namespace quire::codec
