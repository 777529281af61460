#include "engine/stream.h"

#include <algorithm>
#include <iterator>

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

StreamUpdate Stream::drain() {
  StreamUpdate all;
  while (!all.finish) {
    StreamUpdate update = wait();
    std::ranges::move(update.tokens, std::back_inserter(all.tokens));
    all.cached_tokens = update.cached_tokens;
    all.matched_tokens = update.matched_tokens;
    all.finish = update.finish;
    all.failure = std::move(update.failure);
    all.output = std::move(update.output);
  }
  return all;
}

void Stream::cancel() const {
  channel_->cancel();
}

void require_success(FinishReason reason, const std::string& failure) {
  if (reason == FinishReason::read_failed) throw Error(ErrorKind::io, failure);
  if (reason == FinishReason::lost) throw Error(ErrorKind::unavailable, std::string(kDeviceLost));
  if (reason == FinishReason::failed) {
    fail(ErrorKind::bad_file, "the model gave logits that are not numbers; its weights may be damaged");
  }
  if (reason == FinishReason::stuck) {
    fail(ErrorKind::bad_request,
         "the reply cannot go on under its schema: finding the next tokens passed the limit of work, or none can "
         "spell what must follow");
  }
}

}  // namespace quire
