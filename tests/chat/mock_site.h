#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace quire::testing {

/// A web server on 127.0.0.1 that answers one connection at a time, and holds each open until its client closes it.
class MockSite {
 public:
  /// From a request's target to the raw bytes of its reply. It runs on the site's own thread.
  using Answer = std::function<std::string(const std::string& target)>;

  explicit MockSite(Answer answer);
  MockSite(const MockSite&) = delete;
  MockSite& operator=(const MockSite&) = delete;
  ~MockSite();

  int port() const { return port_; }

  /// `127.0.0.1:PORT`.
  std::string authority() const;
  std::string url(std::string_view target = "/") const;

  /// What each connection so far has sent, up to its first empty line.
  std::vector<std::string> requests() const;

 private:
  void serve(int connection);

  Answer answer_;
  int listener_;
  int port_ = 0;
  mutable std::mutex mutex_;
  std::vector<std::string> requests_;
  std::thread thread_;
};

}  // namespace quire::testing
