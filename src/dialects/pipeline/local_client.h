#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "base/wakeup.h"
#include "dialects/pipeline/pipeline.h"

namespace quire {

/// A whole reply, an error, or one event of a stream.
struct LocalEvent {
  int status = 200;  ///< As HTTP's. An error may also end a stream.
  bool is_streamed = false;
  std::string name;  ///< That of a server-sent event, if it has one.
  std::string data;  ///< JSON.
};

/// The reading end of a request to a LocalClient, which it may outlive. Any thread may use it.
class LocalExchange {
 public:
  /// A stream whose reader is this far behind waits for it.
  static constexpr std::size_t kMostUnreadBytes = std::size_t{1} << 20;

  explicit LocalExchange(std::shared_ptr<Wakeup> driver) : driver_(std::move(driver)) {}

  /// The next event. Gives nothing after the last, or once `longest` has passed.
  std::optional<LocalEvent> read(std::optional<Duration> longest = std::nullopt);

  /// Whether the last event has been read.
  bool is_over() const;

  /// The reply ends soon, as one that is cancelled by its id does.
  void cancel() { ask(Wish::cancel); }

  /// The same, for a reader that wants nothing more.
  void abandon() { ask(Wish::abandon); }

 private:
  friend class LocalClient;

  enum class Wish { none, cancel, abandon };

  void ask(Wish wish);

  // The client's side.
  Wish wish() const;
  bool lags() const;
  void add(LocalEvent event);
  void end();

  const std::shared_ptr<Wakeup> driver_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<LocalEvent> unread_;
  std::size_t unread_bytes_ = 0;
  bool has_ended_ = false;
  Wish wish_ = Wish::none;
};

/// Answers the server's routes within the process, as one tenant. Requests go on whether or not they are being read.
/// Any thread may use it.
class LocalClient {
 public:
  /// `models` must outlive it.
  LocalClient(ModelRegistry& models, const PipelineOptions& options);

  /// Open requests end with an error.
  ~LocalClient();

  /// Never waits. `target` is a path, and may have a query. Every failure is an event.
  std::shared_ptr<LocalExchange> send(std::string method, std::string target, std::string body);

 private:
  class OpenRequest;

  void run(const std::stop_token& stop);

  const std::shared_ptr<Wakeup> wakeup_ = std::make_shared<Wakeup>();
  Pipeline pipeline_;
  std::mutex mutex_;
  std::list<OpenRequest> arrived_;
  std::jthread driver_;
};

}  // namespace quire
