#include "backend/cuda/staging.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace quire::cuda {
namespace {

/// Cuts a list of regions into loads of one buffer each.
class BufferLoads {
 public:
  explicit BufferLoads(std::span<const Staging::Region> regions) : regions_(regions) {}

  bool empty() const { return regions_.empty(); }

  /// Calls `visit(part, offset in the buffer)` for each part of the next load, and gives its size.
  template <typename Visit>
  std::size_t take(const Visit& visit) {
    std::size_t used = 0;
    while (!empty() && used < Staging::kBufferBytes) {
      const Staging::Region rest = regions_.front().subspan(done_);
      const Staging::Region part = rest.first(std::min(rest.size(), Staging::kBufferBytes - used));
      visit(part, std::exchange(used, used + part.size()));
      done_ = part.size() < rest.size() ? done_ + part.size() : 0;
      if (done_ == 0) regions_ = regions_.subspan(1);
    }
    return used;
  }

 private:
  std::span<const Staging::Region> regions_;
  std::size_t done_ = 0;  ///< Of the first.
};

}  // namespace

Staging::Staging(Device& device) : device_(device) {
  for (Buffer& buffer : buffers_) buffer = {device.allocate_pinned(kBufferBytes), device.create_event()};
}

Staging::Buffer& Staging::next_buffer() {
  Buffer& buffer = buffers_[turn_++ % buffers_.size()];
  device_.bind();
  device_.wait(buffer.idle);
  return buffer;
}

void Staging::upload(std::span<const Region> to, const void* from) {
  const std::lock_guard lock(mutex_);
  const auto* source = static_cast<const std::byte*>(from);
  for (BufferLoads loads(to); !loads.empty();) {
    const Buffer& buffer = next_buffer();
    source += loads.take([&](Region part, std::size_t offset) {
      std::copy_n(source + offset, part.size(), buffer.memory.data() + offset);
      device_.upload(part.data(), buffer.memory.data() + offset, part.size(), device_.copies(), Traffic::other);
    });
    device_.record(buffer.idle, device_.copies());
  }
}

void Staging::upload(void* to, const void* from, std::size_t bytes) {
  upload(std::array{Region(static_cast<std::byte*>(to), bytes)}, from);
}

void Staging::upload_in_place(void* to, std::size_t bytes, const std::function<void(std::byte*)>& write) {
  check(bytes <= kBufferBytes, "what is made in place fits one buffer");
  const std::lock_guard lock(mutex_);
  const Buffer& buffer = next_buffer();
  write(buffer.memory.data());
  device_.upload(to, buffer.memory.data(), bytes, device_.copies(), Traffic::other);
  device_.record(buffer.idle, device_.copies());
}

void Staging::finish() {
  const std::lock_guard lock(mutex_);
  device_.bind();
  for (const Buffer& buffer : buffers_) device_.wait(buffer.idle);
}

void Staging::download(std::span<const Region> from, void* to) {
  const std::lock_guard lock(mutex_);
  auto* target = static_cast<std::byte*>(to);
  const Buffer* arriving = nullptr;
  std::size_t arriving_bytes = 0;
  const auto receive = [&] {
    if (arriving == nullptr) return;
    device_.wait(arriving->idle);
    target = std::copy_n(arriving->memory.data(), arriving_bytes, target);
  };
  for (BufferLoads loads(from); !loads.empty();) {
    const Buffer& buffer = next_buffer();
    const std::size_t bytes = loads.take([&](Region part, std::size_t offset) {
      device_.download(buffer.memory.data() + offset, part.data(), part.size(), device_.copies(), Traffic::other);
    });
    device_.record(buffer.idle, device_.copies());
    receive();
    arriving = &buffer;
    arriving_bytes = bytes;
  }
  receive();
}

}  // namespace quire::cuda
