#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include <gif_lib.h>

#include "image/codec.h"

namespace quire::codec {
namespace {

constexpr std::string_view kGifName = "GIF";

/// Reads a file up to the pixels of its first frame, and then those. Later frames are never looked at.
class FirstFrame {
 public:
  explicit FirstFrame(std::string_view file) : rest_(file) {
    int error = 0;
    gif_.reset(DGifOpen(this, read, &error));
    if (!gif_) refuse(error);
    for (GifRecordType type = next_record(); type != IMAGE_DESC_RECORD_TYPE; type = next_record()) {
      if (type != EXTENSION_RECORD_TYPE) fail_damaged(kGifName, "it has no frame");
      read_extension();
    }
    require(DGifGetImageDesc(gif_.get()));
    if (frame().Width == 0 || frame().Height == 0) fail_damaged(kGifName, "its first frame is empty");
  }
  FirstFrame(const FirstFrame&) = delete;
  FirstFrame& operator=(const FirstFrame&) = delete;

  /// As in Pillow, the canvas grows to hold the frame.
  Extent canvas() const {
    return {std::max(gif_->SWidth, frame().Left + frame().Width),
            std::max(gif_->SHeight, frame().Top + frame().Height)};
  }

  void skip_pixels() {
    int code_size = 0;
    GifByteType* block = nullptr;
    require(DGifGetCode(gif_.get(), &code_size, &block));
    while (block != nullptr) require(DGifGetCodeNext(gif_.get(), &block));
  }

  Bitmap decode() {
    const Palette colours = palette();
    Bitmap bitmap = Bitmap::black(canvas());
    const Colour& uncovered = colours[transparent_ == NO_TRANSPARENT_COLOR ? 0 : transparent_];
    for (auto byte = bitmap.rgb.begin(); byte != bitmap.rgb.end();) byte = std::ranges::copy(uncovered, byte).out;

    std::vector<GifPixelType> indices(frame().Width);
    const auto read_rows = [&](int first, int step) {
      for (int row = first; row < frame().Height; row += step) {
        require(DGifGetLine(gif_.get(), indices.data(), frame().Width));
        auto byte = bitmap.rgb.begin() + 3 * (std::int64_t{frame().Top + row} * bitmap.size.width + frame().Left);
        for (const GifPixelType index : indices) byte = std::ranges::copy(colours[index], byte).out;
      }
    };
    if (frame().Interlace) {
      read_rows(0, 8);
      for (const int step : {8, 4, 2}) read_rows(step / 2, step);
    } else {
      read_rows(0, 1);
    }
    return bitmap;
  }

 private:
  using Colour = std::array<std::uint8_t, 3>;
  using Palette = std::array<Colour, 256>;

  const GifImageDesc& frame() const { return gif_->Image; }

  static int read(GifFileType* gif, GifByteType* bytes, int count) {
    auto& self = *static_cast<FirstFrame*>(gif->UserData);
    const std::size_t given = self.rest_.copy(reinterpret_cast<char*>(bytes), count);
    self.rest_.remove_prefix(given);
    self.is_cut_ = self.is_cut_ || std::cmp_less(given, count);
    return static_cast<int>(given);
  }

  static void close(GifFileType* gif) { DGifCloseFile(gif, nullptr); }

  [[noreturn]] void refuse(int error) const {
    if (is_cut_) fail_cut(kGifName);
    const char* reason = GifErrorString(error);
    fail_damaged(kGifName, reason != nullptr ? reason : "its structure is not valid");
  }

  void require(int status) const {
    if (status != GIF_OK) refuse(gif_->Error);
  }

  GifRecordType next_record() const {
    GifRecordType type = UNDEFINED_RECORD_TYPE;
    require(DGifGetRecordType(gif_.get(), &type));
    return type;
  }

  void read_extension() {
    int kind = 0;
    GifByteType* block = nullptr;  // Its first byte is its length.
    require(DGifGetExtension(gif_.get(), &kind, &block));
    GraphicsControlBlock control{};
    if (kind == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      transparent_ = control.TransparentColor;
    }
    while (block != nullptr) require(DGifGetExtensionNext(gif_.get(), &block));
  }

  /// A file without colours is grey. Indices past the end of its table are black.
  Palette palette() const {
    const ColorMapObject* table = frame().ColorMap != nullptr ? frame().ColorMap : gif_->SColorMap;
    Palette colours{};
    for (int index = 0; index < std::ssize(colours); ++index) {
      if (table == nullptr) {
        colours[index].fill(index);
      } else if (index < table->ColorCount) {
        const GifColorType colour = table->Colors[index];
        colours[index] = {colour.Red, colour.Green, colour.Blue};
      }
    }
    if (transparent_ != NO_TRANSPARENT_COLOR) colours[transparent_].fill(255);
    return colours;
  }

  std::string_view rest_;
  bool is_cut_ = false;
  int transparent_ = NO_TRANSPARENT_COLOR;
  std::unique_ptr<GifFileType, void (*)(GifFileType*)> gif_{nullptr, close};
};

}  // namespace

Header read_gif_header(std::string_view file) {
  FirstFrame first(file);
  first.skip_pixels();
  return {.width = first.canvas().width, .height = first.canvas().height, .bytes_per_pixel = 3};
}

Bitmap decode_gif(std::string_view file, Extent /*size*/) {
  return FirstFrame(file).decode();
}

}  // namespace quire::codec
