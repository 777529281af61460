#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "dialects/failure.h"
#include "server/http/listener.h"
#include "server/http/message.h"

namespace quire::http {

/// Each is named for its flag.
struct Limits {
  std::size_t max_body_size = std::size_t{128} << 20;
  int max_connections = 4096;

  Duration receive_timeout = std::chrono::seconds(30);
  Duration send_timeout = std::chrono::seconds(60);   ///< For a client that takes none of its reply.
  Duration idle_timeout = std::chrono::seconds(120);  ///< Between the requests of a connection.
  Duration heartbeat = std::chrono::seconds(5);       ///< The longest silence in a stream.
};

/// Says that an exchange has more to give. Any thread may call it, and it returns at once.
using Wake = std::function<void()>;

/// The application's side of one request. Its members run on the I/O thread, and must not block. Destroying it abandons
/// its work.
class Exchange {
 public:
  virtual ~Exchange() = default;

  /// False once the answer is settled: then no body is read, and `start` is not called.
  virtual bool wants_body() const = 0;

  /// Is told the body's size so far, and may refuse it.
  virtual std::optional<Failure> charge_body(std::size_t bytes) = 0;

  virtual void start(std::string body, Wake wake) = 0;

  /// Whether it has been started, and has yet to find out what it will answer with.
  virtual bool is_preparing() const = 0;

  /// Makes `failure` the answer, or the end of a stream that has begun.
  virtual void fail(Failure failure) = 0;

  /// The response or its next part; or nothing, and then `wake` is called when there may be one.
  virtual std::optional<Response> poll() = 0;

  /// Something to send in a stream that has been silent.
  virtual std::string heartbeat() = 0;

  /// The last call. `delivered` is false if the client left or was dropped first.
  virtual void finish(bool delivered) = 0;
};

/// Gets each request's head, or what there is of a malformed one.
using Handler = std::function<std::unique_ptr<Exchange>(const RequestHead& head)>;

/// HTTP/1.1 on one I/O thread.
class Transport {
 public:
  /// Starts to listen. Throws Error(bad_setting).
  Transport(Listener& listener, const Limits& limits, Handler handler);
  ~Transport();

  /// Makes SIGINT and SIGTERM call `on_signal`, then `stop`. To be called before `run`.
  void stop_on_signals(std::function<void()> on_signal);

  /// Serves on the calling thread, until stopped.
  void run();

  /// Fails open requests with a 503, gives clients a moment to read that, and makes `run` return. For any thread.
  void stop();

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace quire::http
