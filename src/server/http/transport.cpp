#include "server/http/transport.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <unordered_set>
#include <utility>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/log.h"
#include "server/http/request_reader.h"

// GCC 12 mishandles temporaries and conditions around co_await, so each one here is a statement of its own.

namespace quire::http {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using asio::awaitable;
using asio::ip::tcp;
using boost::system::error_code;
using Stage = RequestReader::Stage;
using Time = std::chrono::steady_clock;

constexpr std::size_t kLargeBody = std::size_t{256} << 10;
constexpr int kMaxUnsentBytes = 128 << 10;
constexpr Duration kLinger = 5s;
constexpr Duration kShutdownGrace = 1s;
constexpr Duration kAcceptRetry = 100ms;

/// A request that arrives more slowly than this falls behind, and is dropped once it is `receive_timeout` behind.
inline constexpr std::size_t kMinReceiveBytesPerSecond = 4096;

/// A client that has closed only its sending side may still want a quick answer, and looks just like one that has left.
constexpr Duration kHalfCloseGrace = 250ms;

/// Some clients take no response before they have sent a request, so a refusal waits this long for its first byte.
constexpr Duration kRefusalDelay = 100ms;

/// While this many connections are being refused, further ones wait in the kernel's backlog.
constexpr int kMaxRefusals = 256;

auto errors_to(error_code& error) {
  return asio::redirect_error(asio::use_awaitable, error);
}

Failure shutting_down() {
  return {503, "the server is shutting down"};
}

/// What all connections use.
struct Shared {
  Limits limits;
  Handler handler;
  bool stopping = false;
  asio::io_context io{1};
};

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Shared& shared, tcp::socket socket) : shared_(shared), socket_(std::move(socket)) {
    error_code ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    // Or the kernel would buffer megabytes for a client that has stopped reading.
    setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kMaxUnsentBytes, sizeof kMaxUnsentBytes);
  }

  awaitable<void> serve() {
    read_ahead();
    for (bool reusable = true; reusable;) {
      co_await wait_for_input(shared_.limits.idle_timeout);
      if (inbox_.empty()) co_return;
      reusable = co_await answer();
    }
    co_await linger();
  }

  /// For a connection past the limit. Nothing that it sends is parsed or kept.
  awaitable<void> refuse() {
    co_await wait_for_input(kRefusalDelay);
    const RequestReader unread(0);
    const std::unique_ptr<Exchange> exchange = shared_.handler(unread.head());
    exchange->fail({429, "the server has reached its limit of connections (--max-connections)"});
    bool keep_alive = false;
    const bool delivered = co_await deliver(*exchange, unread, keep_alive);
    exchange->finish(delivered);
    co_await linger();
  }

  /// Ends the current `wait`.
  void notify() { timer_.cancel(); }

  void close() {
    error_code ignored;
    socket_.close(ignored);
    hung_up_ = true;
    notify();
  }

 private:
  /// Keeps a read pending even while a reply is being made: that sees a disconnect at once, and holds pipelined
  /// requests until their turn.
  void read_ahead() {
    if (reading_ || hung_up_ || inbox_.size() > 2 * kMaxHeaderBytes) return;
    reading_ = true;
    socket_.async_read_some(asio::buffer(arrivals_), [self = shared_from_this()](error_code error, std::size_t size) {
      self->reading_ = false;
      self->inbox_.append(self->arrivals_.data(), size);
      if (error) self->hung_up_ = true;
      self->read_ahead();
      self->notify();
    });
  }

  bool can_wait(Time::time_point deadline) const { return !hung_up_ && !shared_.stopping && Time::now() < deadline; }

  awaitable<void> wait(Time::time_point deadline) {
    read_ahead();
    timer_.expires_at(deadline);
    error_code ignored;
    co_await timer_.async_wait(errors_to(ignored));
  }

  awaitable<void> wait_for_input(Duration longest) {
    const Time::time_point deadline = Time::now() + longest;
    while (inbox_.empty() && can_wait(deadline)) co_await wait(deadline);
  }

  /// Serves one request, and says whether the connection can take another.
  awaitable<bool> answer() {
    RequestReader reader(shared_.limits.max_body_size);
    receive_by_ = Time::now() + shared_.limits.receive_timeout;
    std::optional<Failure> failure = co_await receive(reader, nullptr);
    if (failure && inbox_.empty() && reader.head().method.empty()) co_return false;  // Only line breaks came.

    const std::unique_ptr<Exchange> exchange = shared_.handler(reader.head());
    if (!failure && exchange->wants_body()) {
      if (reader.expects_continue()) co_await send("HTTP/1.1 100 Continue\r\n\r\n");
      failure = co_await receive(reader, exchange.get());
      if (!failure) start(*exchange, std::move(reader.body()));
    }
    std::string().swap(reader.body());

    bool keep_alive = !failure && reader.stage() == Stage::complete && reader.keep_alive();
    if (failure) exchange->fail(*std::move(failure));
    const bool delivered = co_await deliver(*exchange, reader, keep_alive);
    exchange->finish(delivered);
    co_return delivered&& keep_alive;
  }

  /// Reads a request's head; or, for its exchange, its body.
  awaitable<std::optional<Failure>> receive(RequestReader& reader, Exchange* exchange) {
    const Stage stage = exchange == nullptr ? Stage::head : Stage::body;
    while (reader.stage() == stage) {
      const std::size_t before = reader.body().size();
      std::optional<Failure> failure = reader.feed(inbox_);
      if (!failure && exchange != nullptr) failure = exchange->charge_body(reader.body().size());
      if (failure) co_return failure;
      if (reader.stage() != stage) break;

      const Duration earned = Duration(1s) * (reader.body().size() - before) / kMinReceiveBytesPerSecond;
      receive_by_ = std::min(receive_by_ + earned, Time::now() + shared_.limits.receive_timeout);
      if (shared_.stopping) co_return shutting_down();
      if (hung_up_) co_return Failure{400, "the connection was closed in the middle of the request"};
      if (Time::now() >= receive_by_) co_return Failure{408, "the request arrived too slowly (--receive-timeout)"};
      co_await wait(receive_by_);
    }
    co_return std::nullopt;
  }

  void start(Exchange& exchange, std::string body) {
    exchange.start(std::move(body), [&io = shared_.io, weak = weak_from_this()] {
      asio::post(io, [weak] {
        if (const auto self = weak.lock()) self->notify();
      });
    });
  }

  /// Sends the response as it comes, and says whether all of it went. Clears `keep_alive` if it has to.
  awaitable<bool> deliver(Exchange& exchange, const RequestReader& reader, bool& keep_alive) {
    std::optional<Response> part = co_await next_part(exchange, Time::time_point::max());
    if (!part) co_return false;
    const bool chunked = part->continues && reader.is_http_1_1();
    if (part->continues != chunked || shared_.stopping) keep_alive = false;
    std::string bytes = format_head(*part, {.chunked = chunked, .keep_alive = keep_alive});
    if (reader.head().method == "HEAD") part->body.clear();

    while (part) {
      const bool framed = chunked && !part->body.empty();
      if (framed) bytes += fmt::format("{:x}\r\n", part->body.size());
      if (part->body.size() > kLargeBody) {
        // Putting the head in front would copy it.
        const bool head_sent = co_await send(bytes);
        if (!head_sent) co_return false;
        bytes.clear();
      }
      bytes = std::move(part->body.insert(0, bytes));
      if (framed) bytes += "\r\n";
      if (chunked && !part->continues) bytes += "0\r\n\r\n";
      const bool sent = co_await send(bytes);
      if (!sent || !part->continues) co_return sent;
      bytes.clear();
      part = co_await next_part(exchange, Time::now() + shared_.limits.heartbeat);
    }
    co_return false;
  }

  /// Nothing if the client has left.
  awaitable<std::optional<Response>> next_part(Exchange& exchange, Time::time_point heartbeat_at) {
    Time::time_point give_up_at = Time::time_point::max();
    while (true) {
      if (shared_.stopping) exchange.fail(shutting_down());
      std::optional<Response> part = exchange.poll();
      if (hung_up_ && (!part || part->continues)) {
        give_up_at = std::min(give_up_at, Time::now() + kHalfCloseGrace);
        if (!exchange.is_preparing() || Time::now() >= give_up_at) co_return std::nullopt;
      }
      if (!part && Time::now() >= heartbeat_at) part = Response{.body = exchange.heartbeat(), .continues = true};
      if (part) co_return part;
      co_await wait(std::min(heartbeat_at, give_up_at));
    }
  }

  awaitable<bool> send(std::string_view bytes) {
    error_code error;
    while (!bytes.empty() && !error) {
      send_timer_.expires_after(shared_.limits.send_timeout);
      send_timer_.async_wait([self = shared_from_this()](error_code cancelled) {
        if (!cancelled) self->reset();
      });
      const asio::const_buffer buffer = asio::buffer(bytes);
      const std::size_t size = co_await socket_.async_write_some(buffer, errors_to(error));
      send_timer_.cancel();
      bytes.remove_prefix(size);
    }
    co_return !error;
  }

  /// Closes, and discards what the kernel has not sent.
  void reset() {
    error_code ignored;
    socket_.set_option(asio::socket_base::linger(true, 0), ignored);
    close();
  }

  /// Closing with input unread resets the connection, and the client would lose the response that refuses it.
  awaitable<void> linger() {
    error_code ignored;
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
    for (const Time::time_point deadline = Time::now() + kLinger; can_wait(deadline);) {
      inbox_.clear();
      co_await wait(deadline);
    }
  }

  Shared& shared_;
  tcp::socket socket_;
  asio::steady_timer timer_{shared_.io};
  asio::steady_timer send_timer_{shared_.io};
  Time::time_point receive_by_;
  std::string inbox_;  ///< Received, and not yet parsed.
  bool reading_ = false;
  bool hung_up_ = false;
  std::array<char, std::size_t{16} << 10> arrivals_;
};

}  // namespace

class Transport::Loop {
 public:
  Loop(Listener& listener, const Limits& limits, Handler handler)
      : shared_{limits, std::move(handler)},
        acceptor_(shared_.io, listener.is_ipv6() ? tcp::v6() : tcp::v4(), listener.listen()) {}

  void stop_on_signals(std::function<void()> on_signal) {
    signals_.add(SIGINT);
    signals_.add(SIGTERM);
    signals_.async_wait([this, on_signal = std::move(on_signal)](error_code cancelled, int /*signal*/) {
      if (cancelled) return;
      on_signal();
      stop();
    });
  }

  void run() {
    asio::co_spawn(shared_.io, accept_until_stopped(), [](const std::exception_ptr& thrown) {
      if (thrown) std::rethrow_exception(thrown);
    });
    shared_.io.run();
  }

  void stop() {
    asio::post(shared_.io, [this] {
      shared_.stopping = true;
      acceptor_.close();
      signals_.cancel();
      for (Connection* connection : connections_) connection->notify();
    });
  }

 private:
  awaitable<void> accept_until_stopped() {
    for (bool failing = false; !shared_.stopping;) {
      if (admitted_ == shared_.limits.max_connections && std::ssize(connections_) - admitted_ >= kMaxRefusals) {
        co_await pause(kAcceptRetry);
        continue;
      }
      error_code error;
      tcp::socket socket(shared_.io);
      co_await acceptor_.async_accept(socket, errors_to(error));
      if (!error) {
        spawn(std::make_shared<Connection>(shared_, std::move(socket)));
      } else if (!shared_.stopping) {
        // Without a descriptor for it, the connection stays in the backlog, and accepting again at once would spin.
        if (!failing) log::warning("cannot accept connections for now: {}", error.message());
        co_await pause(kAcceptRetry);
      }
      failing = error.failed();
    }
    if (!connections_.empty()) co_await pause(kShutdownGrace);
    for (Connection* connection : connections_) connection->close();
  }

  awaitable<void> pause(Duration duration) {
    error_code ignored;
    timer_.expires_after(duration);
    co_await timer_.async_wait(errors_to(ignored));
  }

  void spawn(const std::shared_ptr<Connection>& connection) {
    const bool admitted = admitted_ < shared_.limits.max_connections;
    if (admitted) ++admitted_;
    connections_.insert(connection.get());
    awaitable<void> life = admitted ? connection->serve() : connection->refuse();
    asio::co_spawn(shared_.io, std::move(life), [=, this](const std::exception_ptr& thrown) {
      if (thrown) log::error("a connection was dropped after an internal error");
      connection->close();
      connections_.erase(connection.get());
      if (admitted) --admitted_;
      if (shared_.stopping && connections_.empty()) timer_.cancel();
    });
  }

  Shared shared_;
  tcp::acceptor acceptor_;
  asio::signal_set signals_{shared_.io};
  asio::steady_timer timer_{shared_.io};
  std::unordered_set<Connection*> connections_;
  int admitted_ = 0;
};

Transport::Transport(Listener& listener, const Limits& limits, Handler handler)
    : loop_(std::make_unique<Loop>(listener, limits, std::move(handler))) {}

Transport::~Transport() = default;

void Transport::stop_on_signals(std::function<void()> on_signal) {
  loop_->stop_on_signals(std::move(on_signal));
}

void Transport::run() {
  loop_->run();
}

void Transport::stop() {
  loop_->stop();
}

}  // namespace quire::http
