#include "image/decode.h"

#include <iterator>
#include <sstream>

#include <gmock/gmock.h>
#include <zlib.h>

#include "image/images.h"
#include "image/orientation.h"
#include "image/png_metadata.h"

namespace quire {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using testing::error_of;
using ::testing::HasSubstr;

std::string image_file(std::string_view name) {
  std::ifstream file(testing::fixture("images") / name, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string header_error(std::string_view file, const ImageLimits& limits = {}) {
  return error_of([&] { read_image_header(file, limits); });
}

std::string decode_error(std::string_view file, const ImageLimits& limits = {}) {
  return error_of([&] { decode_image(file, limits); });
}

std::string big_endian(std::uint32_t number, int bytes = 4) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(number >> 8 * bytes);
  return text;
}

std::string little_endian(std::uint32_t number, int bytes) {
  const std::string text = big_endian(number, bytes);
  return {text.rbegin(), text.rend()};
}

std::string png_chunk(const std::string& type_and_content) {
  const auto checksum = crc32(0, reinterpret_cast<const Bytef*>(type_and_content.data()), type_and_content.size());
  return big_endian(type_and_content.size() - 4) + type_and_content + big_endian(checksum);
}

/// A grey PNG that holds `rows`, whether or not they suit its size.
std::string grey_png(std::uint32_t width, std::uint32_t height, const std::string& rows) {
  uLongf size = compressBound(rows.size());
  std::string stored(size, '\0');
  compress2(reinterpret_cast<Bytef*>(stored.data()), &size, reinterpret_cast<const Bytef*>(rows.data()), rows.size(),
            0);
  return "\x89PNG\r\n\x1A\n" + png_chunk("IHDR" + big_endian(width) + big_endian(height) + "\x08\0\0\0\0"s) +
         png_chunk("IDAT" + stored.substr(0, size)) + png_chunk("IEND");
}

std::string jpeg_declaring(int width, int height) {
  std::string file = image_file("plain.jpg");
  return file.replace(file.find("\xFF\xC0") + 5, 4, big_endian(height, 2) + big_endian(width, 2));
}

std::string webp_declaring(std::string_view name, int width, int height) {
  std::string file = image_file(name);
  return file.replace(file.find("VP8X") + 12, 6, little_endian(width - 1, 3) + little_endian(height - 1, 3));
}

std::string gif_declaring(int width, int height) {
  std::string file = image_file("plain.gif");
  return file.replace(file.find(",\0\0\0\0"s) + 5, 4, little_endian(width, 2) + little_endian(height, 2));
}

TEST(DecodeImage, EveryKindOfFileEqualsPillowsUprightCopyOnWhite) {
  for (const std::string& row : testing::table_rows("decoded.txt")) {
    SCOPED_TRACE(row);
    std::string name, sha256;
    Extent size;
    std::istringstream(row) >> name >> size.width >> size.height >> sha256;
    const std::string file = image_file(name);
    EXPECT_EQ(read_image_header(file).size, size);
    const Bitmap bitmap = decode_image(file);
    EXPECT_EQ(bitmap.size, size);
    EXPECT_EQ(testing::sha256_of(bitmap.rgb), sha256);
    EXPECT_EQ(decode_image(file + "\xFF\xD8 what a phone appends"), bitmap);
  }
}

TEST(DecodeImage, AFileCutAnywhereIsRefusedByItsHeader) {
  for (const std::string& row : testing::table_rows("decoded.txt")) {
    if (row.starts_with("orientation") || row.starts_with("animated.gif")) continue;
    std::string file = image_file(row.substr(0, row.find(' ')));
    if (file.starts_with("GIF")) file.pop_back();  // Its trailer.
    for (std::size_t size = 12; size < file.size(); ++size) {
      ASSERT_THAT(header_error(file.substr(0, size)), HasSubstr("cut short")) << size << " bytes of " << row;
    }
  }
}

TEST(DecodeImage, AGifNeedsOnlyItsFirstFrame) {
  const std::string file = image_file("animated.gif");
  EXPECT_EQ(decode_image(file.substr(0, file.size() - 40)), decode_image(image_file("plain.gif")));
}

TEST(DecodeImage, AnyChangedByteGivesTheHeadersSizeOrARefusal) {
  for (const char* name : {"orientation_6.jpg", "progressive.jpg", "palette_alpha.png", "animated.webp", "alpha.webp",
                           "inset_transparent.gif", "interlaced.gif"}) {
    std::string file = image_file(name);
    for (char& byte : file) {
      byte = static_cast<char>(~byte);
      try {
        const Bitmap bitmap = decode_image(file, {.max_pixels = 10'000});
        EXPECT_EQ(bitmap.size, read_image_header(file).size);
        EXPECT_EQ(std::ssize(bitmap.rgb), 3 * bitmap.size.pixels());
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), ErrorKind::bad_request);
      }
      byte = static_cast<char>(~byte);
    }
  }
}

TEST(DecodeImage, MissingPixelsAreNotMadeUp) {
  EXPECT_THAT(decode_error(jpeg_declaring(8000, 6000)), HasSubstr("JPEG file that cannot be decoded"));
  EXPECT_THAT(decode_error(grey_png(8000, 6000, "\0abc"s)), HasSubstr("PNG file that cannot be decoded"));
  EXPECT_THAT(decode_error(webp_declaring("alpha.webp", 22, 13)), HasSubstr("WebP file that cannot be decoded"));
  EXPECT_THAT(decode_error(gif_declaring(800, 600)), HasSubstr("GIF file that cannot be decoded"));
  EXPECT_THAT(decode_error(webp_declaring("animated.webp", 14, 13)), HasSubstr("outside its canvas"));
}

TEST(DecodeImage, HugeSizesAreRefusedByTheHeader) {
  for (const std::string& file : {jpeg_declaring(50'000, 50'000), grey_png(50'000, 50'000, ""),
                                  webp_declaring("alpha.webp", 50'000, 50'000), gif_declaring(50'000, 50'000)}) {
    EXPECT_THAT(header_error(file), AllOf(HasSubstr("50000 x 50000"), HasSubstr("limit of 67108864")));
    EXPECT_EQ(decode_error(file), header_error(file));
  }
  EXPECT_THAT(header_error(grey_png(0xFFFFFFFF, 0xFFFFFFFF, "")), HasSubstr("limit of 65535 on a side"));
  EXPECT_THAT(header_error(grey_png(1, 65'536, "")), HasSubstr("limit of 65535 on a side"));
  EXPECT_THAT(header_error(grey_png(0, 7, "")), HasSubstr("no pixels"));
  EXPECT_THAT(header_error(jpeg_declaring(7, 0)), HasSubstr("no pixels"));
}

TEST(DecodeImage, TheLimitsAdmitAPhonesLargestPhotos) {
  for (const Extent size : {Extent{8192, 6144}, Extent{9248, 6936}}) {
    const ImageHeader header = read_image_header(jpeg_declaring(size.width, size.height));
    EXPECT_EQ(header.size, size);
    EXPECT_GE(header.decoding_bytes, 3 * size.pixels());
    EXPECT_LT(header.decoding_bytes, 4 * size.pixels());
  }
}

TEST(DecodeImage, ProgressiveScansAreLimited) {
  std::string file = image_file("progressive.jpg");
  EXPECT_EQ(decode_error(file, {.max_scans = 10}), "no error");
  const std::size_t last = file.rfind("\xFF\xDA");
  const std::string scan = file.substr(last, file.size() - 2 - last);
  for (int copy = 0; copy < 91; ++copy) file.insert(last, scan);
  EXPECT_THAT(decode_error(file), HasSubstr("101 progressive scans, past the limit of 100"));
}

TEST(DecodeImage, APngMayNotInflateFarPastItsLastRow) {
  EXPECT_EQ(decode_error(grey_png(1, 1, std::string(1000, '\0'))), "no error");
  EXPECT_THAT(decode_error(grey_png(1, 1, std::string(1 << 20, '\0'))),
              HasSubstr("far more data than its pixels need"));
}

TEST(DecodeImage, OtherFormatsAreNamed) {
  const std::vector<std::pair<std::string, std::string>> files{
      {"\0\0\0\x18"s + "ftypheic\0\0\0\0mif1heic"s, "HEIC"},
      {"\0\0\0\x18"s + "ftypmif1\0\0\0\0mif1avif"s, "AVIF"},
      {"\0\0\0\x14"s + "ftypisom\0\0\0\0mp41"s, "a video"},
      {"BM6\0\0\0"s, "BMP"},
      {"II*\0\x08"s, "TIFF"},
      {"MM\0*\0"s, "TIFF"},
      {"<?xml version=\"1.0\"?>\n<svg/>", "SVG"},
      {"<!DOCTYPE html><body><svg/>", "a web page"},
      {"%PDF-1.7", "PDF"},
      {"RIFF\0\0\0\0WAVE"s, "in no known format"},
      {"R", "in no known format"},
  };
  for (const auto& [file, name] : files) {
    EXPECT_EQ(header_error(file), "the image is " + name + "; send JPEG, PNG, WebP or GIF");
  }
  EXPECT_EQ(header_error(""), "the image is empty");
}

TEST(Orientation, MalformedExifMeansUpright) {
  const std::string start = "MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01"s;
  EXPECT_TRUE(Orientation::read(start + "\0\x06"s, "").transpose);
  for (const std::string& exif : {start, start + "\0\x09"s, "MM\0*\xFF\xFF\xFF\xFF"s, "MM\0*\0\0\0\x08\xFF\xFF"s}) {
    EXPECT_TRUE(Orientation::read(exif, "").is_upright());
  }
}

TEST(Orientation, XmpWithoutAValueMeansUpright) {
  EXPECT_TRUE(Orientation::read("", R"(<tiff:Orientation/> tiff:Orientation="6")").transpose);
  for (const char* xmp : {"tiff:Orientation", "tiff:Orientation=\"", "<tiff:Orientation>x", "exif:Orientation>6"}) {
    EXPECT_TRUE(Orientation::read("", xmp).is_upright()) << xmp;
  }
}

TEST(Orientation, OnlyTheFirstMebibyteOfDeflatedTextIsRead) {
  const auto turns_after = [](std::size_t spaces) {
    const std::string xmp = std::string(spaces, ' ') + "<tiff:Orientation>6" + std::string(2 << 20, ' ');
    std::string deflated(xmp.size(), '\0');
    uLongf size = deflated.size();
    compress(reinterpret_cast<Bytef*>(deflated.data()), &size, reinterpret_cast<const Bytef*>(xmp.data()), xmp.size());
    const std::string content = "XML:com.adobe.xmp\0\0"s + deflated.substr(0, size);
    codec::PngMetadata metadata;
    metadata.add("zTXt", content);
    return metadata.orientation().transpose;
  };
  EXPECT_TRUE(turns_after((1 << 20) - 100));
  EXPECT_FALSE(turns_after(1 << 20));
}

TEST(Orientation, TurnsAnImageOfSeveralStrips) {
  const Bitmap stored = testing::noise({70, 150});
  const Bitmap turned = Orientation{.mirror_y = true, .transpose = true}.upright(stored);
  ASSERT_EQ(turned.size, (Extent{150, 70}));
  for (int y = 0; y < 70; ++y) {
    for (int x = 0; x < 150; ++x) ASSERT_TRUE(std::equal(turned.at(x, y), turned.at(x + 1, y), stored.at(y, 149 - x)));
  }
}

}  // namespace
}  // namespace quire
