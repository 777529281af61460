#include "chat/mock_site.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"

namespace quire::testing {

MockSite::MockSite(Answer answer) : answer_(std::move(answer)), listener_(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  check(
      bind(listener_, generic, size) == 0 && listen(listener_, 16) == 0 && getsockname(listener_, generic, &size) == 0,
      "a mock site cannot listen");
  port_ = ntohs(address.sin_port);
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = accept(listener_, nullptr, nullptr)) >= 0; close(connection)) {
      serve(connection);
    }
  });
}

MockSite::~MockSite() {
  shutdown(listener_, SHUT_RDWR);
  thread_.join();
  close(listener_);
}

std::string MockSite::authority() const {
  return fmt::format("127.0.0.1:{}", port_);
}

std::string MockSite::url(std::string_view target) const {
  return fmt::format("http://{}{}", authority(), target);
}

std::vector<std::string> MockSite::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

void MockSite::serve(int connection) {
  std::string request;
  char byte = 0;
  while (!request.ends_with("\r\n\r\n") && recv(connection, &byte, 1, 0) == 1) request += byte;
  {
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
  }
  const std::size_t start = request.find(' ') + 1;
  const std::string reply = answer_(request.substr(start, request.find(' ', start) - start));
  send(connection, reply.data(), reply.size(), MSG_NOSIGNAL);
  while (recv(connection, &byte, 1, 0) == 1) {
  }
}

}  // namespace quire::testing
