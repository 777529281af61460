#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "formats/hub/settings.h"

namespace quire::hub {

/// A fault that another attempt may not meet.
class TransientError : public Error {
 public:
  explicit TransientError(const std::string& message) : Error(ErrorKind::io, message) {}
};

/// The server has said when to ask again.
class TryLater : public TransientError {
 public:
  TryLater(const std::string& message, std::chrono::seconds delay) : TransientError(message), delay_(delay) {}

  std::chrono::seconds delay() const { return delay_; }

 private:
  std::chrono::seconds delay_;
};

struct HttpRequest {
  std::string url;
  std::chrono::milliseconds timeout{};  ///< The longest silence.
  std::uint64_t first_byte = 0;         ///< Asks for a range, which the server may ignore.

  /// Receives the pieces of a successful reply's body, and may throw. Without it the request is a HEAD.
  std::function<void(std::string_view)> on_body;

  std::optional<std::uint64_t> last_byte;  ///< Ends the range before the file ends.
};

/// Sends one request at a time, and keeps connections open between them. It follows no redirect by itself, and gives
/// the token only to the endpoint's own scheme, host and port.
class HttpClient {
 public:
  explicit HttpClient(const Settings& settings);

  /// Returns once a reply of any status has ended. Throws TransientError, Error(io), or what `on_body` threw.
  void send(const HttpRequest& request);

  /// These describe the latest reply, and are valid inside `on_body` too. What is absent is empty.
  int status() const;
  std::string header(const char* name) const;
  std::string redirect_url() const;

  /// How long the reply asks its client to wait, by Retry-After or, if the limit is reached, by RateLimit.
  std::optional<std::chrono::seconds> requested_delay() const;

  /// Sends the token no more, and returns whether a request for `url` had it.
  bool withdraw_token(std::string_view url);

 private:
  std::unique_ptr<void, void (*)(void*)> curl_;
  std::string origin_;  ///< With a final slash.
  std::string token_;
};

}  // namespace quire::hub
