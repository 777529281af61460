#pragma once

#include <string>
#include <string_view>

#include "image/orientation.h"

namespace quire::codec {

/// Finds EXIF and XMP among a PNG's chunks, wherever Pillow looks for them. Of each kind the last counts, and only that
/// one is inflated. The file must outlive it.
class PngMetadata {
 public:
  /// Takes every chunk, in the file's order.
  void add(std::string_view type, std::string_view content);

  Orientation orientation() const;

 private:
  struct Text {
    std::string_view bytes;
    bool deflated = false;

    std::string read() const;
  };

  void add_text(std::string_view type, std::string_view content);

  Text exif_;
  Text hex_exif_;  ///< ImageMagick's form.
  Text xmp_;
  bool past_pixels_ = false;
  bool past_first_frame_ = false;
};

}  // namespace quire::codec
