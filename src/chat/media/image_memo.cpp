#include "chat/media/image_memo.h"

#include <algorithm>
#include <utility>

namespace quire::media {

std::shared_ptr<const Image> ImageMemo::find(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  return found->image;
}

void ImageMemo::add(Key key, std::shared_ptr<const Image> image) {
  if (image->shape.bytes() > max_bytes_) return;
  const std::lock_guard lock(mutex_);
  entries_.remove_if([&](const Entry& entry) { return entry.key == key; });
  entries_.push_front({std::move(key), std::move(image)});
  while (entries_.size() > kMaxImages || held_bytes() > max_bytes_) entries_.pop_back();
}

void ImageMemo::forget(const std::string& tenant) {
  const std::lock_guard lock(mutex_);
  entries_.remove_if([&](const Entry& entry) { return entry.key.tenant == tenant; });
}

std::size_t ImageMemo::bytes() const {
  const std::lock_guard lock(mutex_);
  return held_bytes();
}

std::size_t ImageMemo::held_bytes() const {
  std::size_t bytes = 0;
  for (const Entry& entry : entries_) bytes += entry.image->shape.bytes();
  return bytes;
}

}  // namespace quire::media
