#include "server/http/listener.h"

#include <array>
#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"

namespace quire::http {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

AddressList resolve(const std::string& host, int port) {
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  const std::string name = bracketed ? host.substr(1, host.size() - 2) : host;
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(name.c_str(), std::to_string(port).c_str(), &hints, &found); error != 0) {
    fail(ErrorKind::bad_setting, "--host '{}' is not an address ({}); use 127.0.0.1, or 0.0.0.0 for every interface",
         host, gai_strerror(error));
  }
  return {found, freeaddrinfo};
}

/// For a name such as localhost, IPv4 is what every client tries.
const addrinfo& prefer_ipv4(const addrinfo* list) {
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    if (entry->ai_family == AF_INET) return *entry;
  }
  return *list;
}

std::pair<std::string, int> address_and_port(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const int error =
      getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  check(error == 0, "an internet address has a numeric form");
  return {host.data(), std::stoi(port.data())};
}

void allow_reuse(int socket) {
  const int on = 1;
  setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
}

}  // namespace

Listener::Listener(const std::string& host, int port) : port_(port) {
  const AddressList addresses = resolve(host, port);
  const addrinfo& address = prefer_ipv4(addresses.get());
  address_ = address_and_port(address.ai_addr, address.ai_addrlen).first;
  socket_ = socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (socket_ < 0) give_up(errno);

  // With SO_REUSEADDR a second process could bind too, so it is only for getting past an earlier run's connections.
  if (bind(socket_, address.ai_addr, address.ai_addrlen) != 0) {
    allow_reuse(socket_);
    if (bind(socket_, address.ai_addr, address.ai_addrlen) != 0) give_up(errno);
  }

  sockaddr_storage storage{};
  auto* bound = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (getsockname(socket_, bound, &size) != 0) give_up(errno);
  port_ = address_and_port(bound, size).second;
}

Listener::~Listener() {
  if (socket_ >= 0) close(socket_);
}

std::string Listener::url() const {
  return is_ipv6() ? fmt::format("http://[{}]:{}", address_, port_) : fmt::format("http://{}:{}", address_, port_);
}

int Listener::listen() {
  allow_reuse(socket_);  // Connections inherit it, which lets the next run bind while they linger.
  if (::listen(socket_, SOMAXCONN) != 0) give_up(errno);
  return std::exchange(socket_, -1);
}

void Listener::give_up(int error) {
  if (socket_ >= 0) close(std::exchange(socket_, -1));
  const char* way_out = error == EADDRINUSE ? "stop what uses the port, or choose another --port"
                        : error == EACCES   ? "choose a --port above 1023"
                                            : "give --host an address of this machine";
  fail(ErrorKind::bad_setting, "cannot listen on {} port {}: {}; {}", address_, port_,
       std::generic_category().message(error), way_out);
}

}  // namespace quire::http
