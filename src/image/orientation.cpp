#include "image/orientation.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "image/codec.h"

namespace quire {
namespace {

using namespace std::string_view_literals;

/// The orientation tag in the first directory of a TIFF structure. One that is not an integer reads as 0.
std::optional<std::uint32_t> exif_orientation(std::string_view tiff) {
  constexpr std::string_view kPrefix = "Exif\0\0"sv;
  constexpr std::uint32_t kOrientation = 0x0112;
  constexpr std::uint32_t kShort = 3;
  constexpr std::uint32_t kLong = 4;
  constexpr std::uint32_t kSignedShort = 8;
  constexpr std::uint32_t kSignedLong = 9;
  while (tiff.starts_with(kPrefix)) tiff.remove_prefix(kPrefix.size());
  const bool little = tiff.starts_with("II*\0"sv);
  if (!little && !tiff.starts_with("MM\0*"sv)) return std::nullopt;
  const auto number = [&](std::uint64_t at, std::size_t size) -> std::uint32_t {
    if (at + size > tiff.size()) return 0;
    return little ? codec::little_endian(tiff.substr(at, size)) : codec::big_endian(tiff.substr(at, size));
  };

  const std::uint64_t directory = number(4, 4);
  const std::uint32_t entries = number(directory, 2);
  for (std::uint32_t index = 0; index < entries; ++index) {
    const std::uint64_t entry = directory + 2 + 12 * index;  // Tag 2, type 2, count 4, value 4.
    if (number(entry, 2) != kOrientation) continue;
    const std::uint32_t type = number(entry + 2, 2);
    if (type == kShort || type == kSignedShort) return number(entry + 8, 2);
    return type == kLong || type == kSignedLong ? number(entry + 8, 4) : 0;
  }
  return std::nullopt;
}

/// The first digit that is the value of a `tiff:Orientation` attribute or element, or 0.
std::uint32_t xmp_orientation(std::string_view xmp) {
  constexpr std::string_view kName = "tiff:Orientation";
  for (std::size_t at = xmp.find(kName); at != std::string_view::npos; at = xmp.find(kName)) {
    xmp.remove_prefix(at + kName.size());
    for (const std::string_view opening : {R"(=")", ">"}) {
      const char digit = xmp.starts_with(opening) && xmp.size() > opening.size() ? xmp[opening.size()] : ' ';
      if (digit >= '0' && digit <= '9') return digit - '0';
    }
  }
  return 0;
}

}  // namespace

Orientation Orientation::read(std::string_view exif, std::string_view xmp) {
  const std::optional<std::uint32_t> in_exif = exif_orientation(exif);
  const std::uint32_t tag = in_exif ? *in_exif : xmp_orientation(xmp);
  return {.mirror_x = tag == 2 || tag == 3 || tag == 7 || tag == 8,
          .mirror_y = tag == 3 || tag == 4 || tag == 6 || tag == 7,
          .transpose = tag >= 5 && tag <= 8};
}

Bitmap Orientation::upright(Bitmap stored) const {
  if (is_upright()) return stored;
  const auto [width, height] = stored.size;
  const std::uint8_t* origin = stored.at(mirror_x ? width - 1 : 0, mirror_y ? height - 1 : 0);
  std::ptrdiff_t across = mirror_x ? -3 : 3;
  std::ptrdiff_t down = std::ptrdiff_t{mirror_y ? -3 : 3} * width;
  if (transpose) std::swap(across, down);

  // A narrow strip at a time, so that a transposition reads few stored rows at once.
  constexpr int kStrip = 64;
  Bitmap result = Bitmap::black(upright(stored.size));
  const int strip = transpose ? kStrip : width;
  for (int left = 0; left < result.size.width; left += strip) {
    const int count = std::min(strip, result.size.width - left);
    for (int y = 0; y < result.size.height; ++y) {
      const std::uint8_t* from = origin + y * down + left * across;
      std::uint8_t* to = result.at(left, y);
      for (int x = 0; x < count; ++x) std::memcpy(to + 3 * x, from + x * across, 3);
    }
  }
  return result;
}

}  // namespace quire
