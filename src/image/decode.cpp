#include "image/decode.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "image/codec.h"

namespace quire {
namespace {

using namespace std::string_view_literals;

/// For the libraries' tables and rows, and for a JPEG's padding to whole blocks.
constexpr std::size_t kSpareBytes = std::size_t{1} << 20;
constexpr int kSpareLines = 32;

struct Format {
  codec::Header (*read_header)(std::string_view);
  Bitmap (*decode)(std::string_view, Extent);
};

bool has_at(std::string_view file, std::size_t offset, std::string_view bytes) {
  return file.size() >= offset && file.substr(offset).starts_with(bytes);
}

/// The name of a format that people often send and that has no decoder here, or nothing.
std::string_view other_format(std::string_view file) {
  if (has_at(file, 4, "ftyp")) {
    const std::string_view brands = file.substr(0, std::min(codec::big_endian(file.substr(0, 4)), 256u));
    const auto has = [&](std::string_view brand) { return brands.find(brand) != std::string_view::npos; };
    if (has("avif") || has("avis")) return "AVIF";
    return has("hei") || has("hev") || has("mif1") || has("msf1") ? "HEIC" : "a video";
  }
  constexpr std::array<std::array<std::string_view, 2>, 8> kSignatures{{
      {"BM", "BMP"},
      {"II*\0"sv, "TIFF"},
      {"MM\0*"sv, "TIFF"},
      {"II+\0"sv, "TIFF"},
      {"\xFF\x0A", "JPEG XL"},
      {"\0\0\0\x0CJXL "sv, "JPEG XL"},
      {"\0\0\0\x0CjP  "sv, "JPEG 2000"},
      {"%PDF", "PDF"},
  }};
  for (const auto& [signature, name] : kSignatures) {
    if (file.starts_with(signature)) return name;
  }
  const std::string_view start = file.substr(0, 1024);
  for (const std::string_view tag : {"<html", "<!DOCTYPE html", "<!doctype html"}) {
    if (start.find(tag) != std::string_view::npos) return "a web page";
  }
  return start.find("<svg") != std::string_view::npos ? "SVG" : "";
}

Format format_of(std::string_view file) {
  if (file.starts_with("\xFF\xD8\xFF")) return {codec::read_jpeg_header, codec::decode_jpeg};
  if (file.starts_with("\x89PNG\r\n\x1A\n")) return {codec::read_png_header, codec::decode_png};
  if (file.starts_with("RIFF") && has_at(file, 8, "WEBP")) return {codec::read_webp_header, codec::decode_webp};
  if (file.starts_with("GIF8")) return {codec::read_gif_header, codec::decode_gif};
  if (file.empty()) fail(ErrorKind::bad_request, "the image is empty");
  const std::string_view name = other_format(file);
  fail(ErrorKind::bad_request, "the image is {}; send JPEG, PNG, WebP or GIF",
       name.empty() ? "in no known format" : name);
}

Extent admitted_size(const codec::Header& header, const ImageLimits& limits) {
  const std::int64_t width = header.width;
  const std::int64_t height = header.height;
  if (width == 0 || height == 0) fail(ErrorKind::bad_request, "the image has no pixels: it is {} x {}", width, height);
  if (std::max(width, height) > limits.max_side) {
    fail(ErrorKind::bad_request, "the image is {} x {} pixels, past the limit of {} on a side; scale it down", width,
         height, limits.max_side);
  }
  if (width * height > limits.max_pixels) {
    fail(ErrorKind::bad_request, "the image is {} x {} pixels, past the limit of {} in all; scale it down", width,
         height, limits.max_pixels);
  }
  if (header.scans > limits.max_scans) {
    fail(ErrorKind::bad_request, "the image has {} progressive scans, past the limit of {}", header.scans,
         limits.max_scans);
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

}  // namespace

void codec::fail_cut(std::string_view format) {
  fail(ErrorKind::bad_request, "the image is a {} file that is cut short", format);
}

void codec::fail_damaged(std::string_view format, std::string_view reason) {
  fail(ErrorKind::bad_request, "the image is a {} file that cannot be decoded: {}", format, reason);
}

void codec::flatten_on_white(Bitmap& bitmap) {
  const std::int64_t count = bitmap.size.pixels();
  std::uint8_t* bytes = bitmap.rgb.data();
  for (std::int64_t pixel = 0; pixel < count; ++pixel) {
    const unsigned alpha = bytes[4 * pixel + 3];
    for (int channel = 0; channel < 3; ++channel) {
      bytes[3 * pixel + channel] = 255 - ((255 - bytes[4 * pixel + channel]) * alpha + 127) / 255;
    }
  }
  bitmap.rgb.resize(count * 3);
}

ImageHeader read_image_header(std::string_view file, const ImageLimits& limits) {
  const codec::Header header = format_of(file).read_header(file);
  const Extent stored = admitted_size(header, limits);
  const Orientation orientation = header.orientation;
  // Turning copies three bytes a pixel from a vector that may have held four.
  const int bytes_per_pixel = std::max(header.bytes_per_pixel, orientation.is_upright() ? 0 : 7);
  const std::size_t padded = Extent{stored.width + kSpareLines, stored.height + kSpareLines}.pixels();
  return {.size = orientation.upright(stored), .decoding_bytes = padded * bytes_per_pixel + kSpareBytes};
}

Bitmap decode_image(std::string_view file, const ImageLimits& limits) {
  const Format format = format_of(file);
  const codec::Header header = format.read_header(file);
  return header.orientation.upright(format.decode(file, admitted_size(header, limits)));
}

}  // namespace quire
