#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <vector>

#include "engine/stream.h"

namespace quire {

/// Carries one request's tokens from the engine's thread to its reader, and the reader's wishes back.
class Channel {
 public:
  static constexpr std::size_t kMostUnreadTokens = 1024;

  /// `on_update` tells the reader that there is news. `alert` tells the engine that the reader has cancelled, or has
  /// caught up; it is called with no lock held.
  Channel(std::function<void()> on_update, std::function<void()> alert, std::size_t most_unread = kMostUnreadTokens)
      : on_update_(std::move(on_update)), alert_(std::move(alert)), most_unread_(most_unread) {}

  // The engine's side.

  /// Moves an update's tokens in. Gives false if the reader lags, and the request should wait for an alert.
  bool publish(StreamUpdate& update);
  bool cancelled() const;

  // The reader's side.

  StreamUpdate take(bool wait);
  void cancel();

  /// Cancels, and makes sure that `on_update` is never called again.
  void close();

 private:
  mutable std::mutex mutex_;
  std::condition_variable updated_;
  StreamUpdate unread_;
  bool cancelled_ = false;
  std::function<void()> on_update_;
  const std::function<void()> alert_;
  const std::size_t most_unread_;
};

}  // namespace quire
