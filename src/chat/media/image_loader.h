#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "chat/conversation.h"
#include "chat/media/image_memo.h"
#include "chat/media/quota.h"
#include "chat/media/sources.h"
#include "image/decode.h"
#include "spec/vision.h"

namespace quire::media {

/// Each is named for its flag.
struct ImageOptions {
  SourceOptions sources;
  int max_images = 256;                                 ///< In one request.
  std::optional<int> max_image_tokens;                  ///< An image that would have more is scaled down.
  std::size_t max_image_memory = std::size_t{1} << 30;  ///< For decoding, and for the pixels of open requests.
  bool prefix_cache = true;                             ///< A quarter as much again keeps the latest images.
};

/// An image that is measured, and not yet decoded.
struct ImageFile {
  std::string bytes;
  ImageHeader header;
  Detail detail = Detail::automatic;
  ImageShape shape;
  std::string field;
};

std::vector<ImageShape> shapes_of(std::span<const ImageFile> files);

/// Who shares remembered images.
struct ImageOwner {
  std::string tenant;
  std::string salt;
};

struct ImageStats {
  std::size_t used_bytes = 0;
  std::size_t remembered_bytes = 0;
  std::size_t waiting = 0;    ///< Requests that wait for memory.
  std::uint64_t decoded = 0;  ///< Since start-up.
};

/// Takes a request's images from their URLs to an encoder's input, within limits. Any thread may use it.
///
/// An image at fault gives an Error(bad_request) that names its field, and a stop an Error(unavailable).
class ImageLoader {
 public:
  static constexpr std::size_t kMaxFileBytes = std::size_t{256} << 20;  ///< Of all the files of one request.

  /// Throws Error(bad_setting).
  ImageLoader(const std::optional<Vision>& vision, ImageOptions options);

  /// Refuses images for a model that sees none, and too many. The other members are for those that pass.
  void admit(std::span<const ImagePart> parts) const;

  /// Reads a file's header.
  ImageFile measure(std::string bytes, Detail detail, std::string field) const;

  /// Loads and measures each, which blocks while it downloads.
  std::vector<ImageFile> fetch(std::span<const ImagePart> parts, const std::stop_token& stop) const;

  /// Waits for memory, which is held until the last of the images is dropped, and decodes.
  std::vector<std::shared_ptr<const Image>> prepare(std::span<const ImageFile> files, const ImageOwner& owner,
                                                    const std::stop_token& stop = {});

  void forget(const std::string& tenant) { memo_.forget(tenant); }
  ImageStats stats() const;

 private:
  std::shared_ptr<const Image> prepare_one(const ImageFile& file, const ImageOwner& owner, const std::stop_token& stop);

  const ImageOptions options_;
  const Sources sources_;
  std::optional<ImageRecipe> recipe_;
  Quota memory_;
  Quota decoders_;
  ImageMemo memo_;
  std::atomic<std::uint64_t> decoded_ = 0;
};

}  // namespace quire::media
