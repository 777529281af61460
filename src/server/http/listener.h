#pragma once

#include <string>

namespace quire::http {

/// A claimed TCP port. Connections to it are refused until `listen`.
class Listener {
 public:
  /// Port 0 takes a free one. Throws Error(bad_setting), naming the flag at fault.
  Listener(const std::string& host, int port);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  int port() const { return port_; }
  bool is_ipv6() const { return address_.find(':') != std::string::npos; }
  bool is_loopback() const { return address_.starts_with("127.") || address_ == "::1"; }

  /// Such as "http://127.0.0.1:8000".
  std::string url() const;

  /// Starts to listen, and hands the socket over. Throws Error(bad_setting).
  int listen();

 private:
  [[noreturn]] void give_up(int error);

  int socket_ = -1;
  std::string address_;
  int port_;
};

}  // namespace quire::http
