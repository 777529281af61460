#include "engine/channel.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace quire {
namespace {

/// `from` keeps its memory, so the engine's thread allocates none in a steady step.
void move_update(StreamUpdate& from, StreamUpdate& to) {
  std::ranges::move(from.tokens, std::back_inserter(to.tokens));
  from.tokens.clear();
  to.cached_tokens = from.cached_tokens;
  to.matched_tokens = from.matched_tokens;
  to.finish = from.finish;
  to.failure = from.failure;
  to.output = std::move(from.output);
}

}  // namespace

bool Channel::publish(StreamUpdate& update) {
  const std::lock_guard lock(mutex_);
  const bool was_read = unread_.tokens.empty();
  move_update(update, unread_);
  if (was_read || unread_.finish) {
    updated_.notify_one();
    if (on_update_) on_update_();
  }
  return unread_.tokens.size() < most_unread_;
}

bool Channel::cancelled() const {
  const std::lock_guard lock(mutex_);
  return cancelled_;
}

StreamUpdate Channel::take(bool wait) {
  StreamUpdate update;
  {
    std::unique_lock lock(mutex_);
    if (wait) updated_.wait(lock, [&] { return !unread_.tokens.empty() || unread_.finish; });
    move_update(unread_, update);
  }
  if (update.tokens.size() >= most_unread_ && !update.finish) alert_();
  return update;
}

void Channel::cancel() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(cancelled_, true) || unread_.finish) return;
  }
  alert_();
}

void Channel::close() {
  {
    const std::lock_guard lock(mutex_);
    on_update_ = nullptr;
  }
  cancel();
}

}  // namespace quire
