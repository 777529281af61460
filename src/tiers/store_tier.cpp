#include "tiers/store_tier.h"

#include <algorithm>
#include <cerrno>

#include <hiredis/hiredis.h>
#include <poll.h>

#include "base/error.h"
#include "tiers/idle_connections.h"

namespace quire::tiers {
namespace {

constexpr std::size_t kMostCommandsInFlight = 1024;

struct FreeRedis {
  void operator()(redisContext* context) const { redisFree(context); }
  void operator()(redisReply* reply) const { freeReplyObject(reply); }
};
using Reply = std::unique_ptr<redisReply, FreeRedis>;

std::string_view text_of(const redisReply& reply) {
  return {reply.str, reply.len};
}

class StoreConnection {
 public:
  explicit StoreConnection(const StoreAddress& address) {
    const timeval timeout{.tv_sec = kLongestSilence.count()};
    context_.reset(redisConnectWithTimeout(address.host.c_str(), address.port, timeout));
    if (!context_) fail(ErrorKind::io, "there is no memory for a connection");
    if (context_->err != 0 || redisSetTimeout(context_.get(), timeout) != REDIS_OK) give_up();
    if (!address.user.empty()) {
      ask({"AUTH", address.user, address.password});
    } else if (!address.password.empty()) {
      ask({"AUTH", address.password});
    }
    if (address.database != 0) ask({"SELECT", std::to_string(address.database)});
  }

  /// An idle connection has something to read only once the server has closed it.
  bool was_closed() const {
    pollfd watched{.fd = context_->fd, .events = POLLIN};
    return ::poll(&watched, 1, 0) != 0;
  }

  /// Queues a command, which goes out with the next `receive`.
  void send(const std::vector<std::string_view>& words) {
    std::vector<const char*> starts;
    std::vector<std::size_t> sizes;
    for (const std::string_view word : words) {
      starts.push_back(word.data());  // NOLINT(bugprone-suspicious-stringview-data-usage): its size follows.
      sizes.push_back(word.size());
    }
    if (redisAppendCommandArgv(context_.get(), static_cast<int>(words.size()), starts.data(), sizes.data()) !=
        REDIS_OK) {
      give_up();
    }
  }

  Reply receive() {
    void* received = nullptr;
    if (redisGetReply(context_.get(), &received) != REDIS_OK || received == nullptr) give_up();
    Reply reply(static_cast<redisReply*>(received));
    if (reply->type == REDIS_REPLY_ERROR) fail(ErrorKind::io, "it answers '{:.120}'", text_of(*reply));
    return reply;
  }

  Reply ask(const std::vector<std::string_view>& words) {
    send(words);
    return receive();
  }

 private:
  [[noreturn]] void give_up() const {
    if (context_->err == REDIS_ERR_IO && errno == EAGAIN) {
      fail(ErrorKind::io, "no answer for {} s", kLongestSilence.count());
    }
    throw Error(ErrorKind::io, context_->errstr);
  }

  std::unique_ptr<redisContext, FreeRedis> context_;
};

class StoreTier final : public Tier {
 public:
  StoreTier(StoreAddress address, std::chrono::milliseconds lifetime)
      : address_(std::move(address)), lifetime_(std::to_string(lifetime.count())) {}

  void open() override { ask({"PING"}); }

  std::vector<bool> find(std::span<const Key> keys) override {
    std::vector<bool> found;
    pipeline(
        keys, [&](StoreConnection& store, const Key& key) { store.send({"PEXPIRE", name_of(key), lifetime_}); },
        [&](const redisReply& reply) {
          found.push_back(reply.integer == 1);
          return true;
        });
    return found;
  }

  void read(std::span<const Wanted> wanted, const Take& take) override {
    pipeline(
        wanted,
        [](StoreConnection& store, const Wanted& one) {
          store.send({"GETRANGE", name_of(one.key), "0", std::to_string(one.bytes)});
        },
        [&](const redisReply& reply) { return take(text_of(reply)); });
  }

  void discard(const Key& key) override { ask({"UNLINK", name_of(key)}); }

  void write(std::span<const Record* const> records) override {
    pipeline(
        records,
        [&](StoreConnection& store, const Record* record) {
          store.send({"SET", name_of(record->key), record->bytes, "PX", lifetime_});
        },
        [](const redisReply& /*reply*/) { return true; });
  }

  void forget(const Owner& owner) override {
    const std::string pattern = fmt::format("quire:{}-*", to_hex(owner));
    std::string cursor = "0";
    do {
      const Reply reply = ask({"SCAN", cursor, "MATCH", pattern, "COUNT", "1000"});
      if (reply->elements != 2) fail(ErrorKind::io, "its answer to SCAN is not a cursor and a list");
      cursor = text_of(*reply->element[0]);
      std::vector<std::string_view> command{"UNLINK"};
      for (const redisReply* name : std::span(reply->element[1]->element, reply->element[1]->elements)) {
        command.push_back(text_of(*name));
      }
      if (command.size() > 1) ask(command);
    } while (cursor != "0");
  }

 private:
  using Connection = std::unique_ptr<StoreConnection>;

  static std::string name_of(const Key& key) { return "quire:" + key.name(); }

  /// It goes back to `idle_` only if every reply has been read.
  Connection connect() {
    while (Connection idle = idle_.take()) {
      if (!idle->was_closed()) return idle;
    }
    return std::make_unique<StoreConnection>(address_);
  }

  Reply ask(const std::vector<std::string_view>& words) {
    Connection store = connect();
    Reply reply = store->ask(words);
    idle_.put(std::move(store));
    return reply;
  }

  /// Sends a command for each item, and passes on the replies until `read` gives false.
  template <typename Item>
  void pipeline(std::span<Item> items, const auto& send, const auto& read) {
    Connection store = connect();
    while (!items.empty()) {
      const std::size_t count = std::min(items.size(), kMostCommandsInFlight);
      for (const Item& item : items.first(count)) send(*store, item);
      for (std::size_t reply = 0; reply < count; ++reply) {
        if (!read(*store->receive())) return;
      }
      items = items.subspan(count);
    }
    idle_.put(std::move(store));
  }

  StoreAddress address_;
  std::string lifetime_;
  IdleConnections<Connection> idle_;
};

}  // namespace

std::unique_ptr<Tier> make_store_tier(StoreAddress address, std::chrono::milliseconds lifetime) {
  return std::make_unique<StoreTier>(std::move(address), lifetime);
}

}  // namespace quire::tiers
