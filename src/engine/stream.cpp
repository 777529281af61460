#include "engine/stream.h"

#include "base/error.h"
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

void require_success(FinishReason reason) {
  if (reason == FinishReason::lost) throw Error(ErrorKind::unavailable, std::string(kDeviceLost));
  if (reason == FinishReason::failed) {
    fail(ErrorKind::bad_file, "the model gave logits that are not numbers; its weights may be damaged");
  }
}

}  // namespace quire
