#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "base/hash.h"
#include "spec/image.h"

namespace quire::media {

/// The images that were prepared last, since a chat's client sends all of its images again with each turn. Any
/// thread may use it.
class ImageMemo {
 public:
  static constexpr std::size_t kMaxImages = 64;

  struct Key {
    Digest file_digest{};
    Detail detail = Detail::automatic;
    std::string tenant;
    std::string salt;

    bool operator==(const Key&) const = default;
  };

  explicit ImageMemo(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  /// Null if there is none.
  std::shared_ptr<const Image> find(const Key& key);

  /// Drops the images that were used longest ago, to make room.
  void add(Key key, std::shared_ptr<const Image> image);

  void forget(const std::string& tenant);

  std::size_t bytes() const;

 private:
  struct Entry {
    Key key;
    std::shared_ptr<const Image> image;
  };

  std::size_t held_bytes() const;

  const std::size_t max_bytes_;
  mutable std::mutex mutex_;
  std::list<Entry> entries_;  ///< The latest first.
};

}  // namespace quire::media
