#include "engine/stream.h"

#include "engine/channel.h"

namespace quire {

Stream::Stream(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}

Stream& Stream::operator=(Stream&& other) noexcept {
  Stream taken(std::move(other));
  channel_.swap(taken.channel_);
  return *this;
}

Stream::~Stream() {
  if (channel_) channel_->close();
}

StreamUpdate Stream::poll() {
  return channel_->take(false);
}

StreamUpdate Stream::wait() {
  return channel_->take(true);
}

void Stream::cancel() const {
  channel_->cancel();
}

}  // namespace quire
