#include "kv_transfer/tiers/store_tier.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <map>

#include <hiredis/hiredis.h>
#include <poll.h>

#include "base/clock.h"
#include "base/error.h"
#include "kv_transfer/tiers/idle_connections.h"

namespace quire::tiers {
namespace {

constexpr std::size_t kMostCommandsInFlight = 1024;

/// A store holds a transaction twice for a moment, so each is kept small. It is passed by at most one record.
constexpr std::size_t kTransactionBytes = std::size_t{512} << 10;

constexpr std::string_view kPrefix = "quire:";

struct FreeRedis {
  void operator()(redisContext* context) const { redisFree(context); }
  void operator()(redisReply* reply) const { freeReplyObject(reply); }
};
using Reply = std::unique_ptr<redisReply, FreeRedis>;

std::string_view text_of(const redisReply& reply) {
  return {reply.str, reply.len};
}

void require_success(const redisReply& reply) {
  if (reply.type == REDIS_REPLY_ERROR) fail(ErrorKind::io, "it answers '{:.120}'", text_of(reply));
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

  /// The reply may be an error.
  Reply receive_any() {
    void* received = nullptr;
    if (redisGetReply(context_.get(), &received) != REDIS_OK || received == nullptr) give_up();
    return Reply(static_cast<redisReply*>(received));
  }

  Reply receive() {
    Reply reply = receive_any();
    require_success(*reply);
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
      : address_(std::move(address)), lifetime_(lifetime) {}

  void open() override { ask({"PING"}); }

  std::vector<bool> find(std::span<const Key> keys) override {
    if (keys.empty()) return {};
    struct Renewal {
      std::string name;
      int depth = 0;
    };
    std::vector<Renewal> renewals;
    for (const Key& key : keys) renewals.push_back({name_of(key), key.depth});
    renewals.push_back({label_of(to_hex(keys.front().owner))});
    std::vector<bool> found;
    pipeline(
        std::span(renewals),
        [&](StoreConnection& store, const Renewal& one) { store.send({"PEXPIRE", one.name, lifetime_at(one.depth)}); },
        [&](const redisReply& reply) {
          found.push_back(reply.integer == 1);
          return true;
        });
    // A full store refuses the label. Without one, records go with more deletions, never with fewer.
    if (!found.back() && std::ranges::count(found, true) > 0) {
      accepts({"SET", renewals.back().name, to_hex(keys.front().tenant), "PX", lifetime_at(0)});
    }
    found.pop_back();
    return found;
  }

  void read(std::span<const ReadRequest> wanted, const Take& take) override {
    pipeline(
        wanted,
        [](StoreConnection& store, const ReadRequest& one) {
          store.send({"GETRANGE", name_of(one.key), "0", std::to_string(one.bytes)});
        },
        [&](const redisReply& reply) { return take(text_of(reply)); });
  }

  void discard(const Key& key) override { ask({"UNLINK", name_of(key)}); }

  bool write(std::span<const Record* const> records) override {
    Connection store = connect();
    bool is_written = true;
    while (is_written && !records.empty()) {
      std::size_t count = 0;
      for (std::size_t bytes = 0; count < records.size() && bytes < kTransactionBytes; ++count) {
        bytes += records[count]->bytes.size();
      }
      is_written = write_at_once(*store, records.first(count));
      records = records.subspan(count);
    }
    idle_.put(std::move(store));
    return is_written;
  }

  /// Every write comes either before the last sweep or after the tombstone.
  void forget(const Deletion& deletion) override {
    const std::string tombstone = tombstone_of(deletion.tenant);
    const std::string now = std::to_string(Duration(system_clock().calendar().time_since_epoch()).count());
    const std::string seconds = std::to_string(std::chrono::seconds(kTombstoneLifetime).count());
    const std::vector<std::string_view> mark{"SET", tombstone, now, "EX", seconds};
    if (!accepts(mark)) {
      sweep(deletion);  // A full store still deletes, and may then have room.
      ask(mark);
    }
    sweep(deletion);
  }

 private:
  using Connection = std::unique_ptr<StoreConnection>;

  static std::string name_of(const Key& key) { return fmt::format("{}{}", kPrefix, key.name()); }
  static std::string label_of(std::string_view owner) { return fmt::format("{}owner:{}", kPrefix, owner); }
  static std::string tombstone_of(std::string_view tenant) { return fmt::format("{}deleted:{}", kPrefix, tenant); }

  /// One transaction, which the store drops if the tenant's tombstone changes after it was read.
  bool write_at_once(StoreConnection& store, std::span<const Record* const> records) const {
    const Key& key = records.front()->key;
    const std::string tenant = to_hex(key.tenant);
    store.send({"WATCH", tombstone_of(tenant)});
    store.send({"GET", tombstone_of(tenant)});
    store.receive();
    const Reply tombstone = store.receive();
    Duration::rep deleted = 0;
    const bool has_time = std::from_chars(tombstone->str, tombstone->str + tombstone->len, deleted).ec == std::errc();
    if (has_time && Duration(deleted) >= key.arrival.time_since_epoch()) {
      store.ask({"UNWATCH"});
      return false;
    }

    store.send({"MULTI"});
    for (const Record* record : records) {
      store.send({"SET", name_of(record->key), record->bytes, "PX", lifetime_at(record->key.depth)});
    }
    store.send({"SET", label_of(to_hex(key.owner)), tenant, "PX", lifetime_at(0)});
    store.send({"EXEC"});
    for (std::size_t queued = 0; queued < records.size() + 2; ++queued) store.receive();
    const Reply results = store.receive();
    for (const redisReply* result : std::span(results->element, results->elements)) require_success(*result);
    return results->elements > 0;
  }

  /// In milliseconds.
  std::string lifetime_at(int depth) const {
    constexpr double kHalfwayDepth = 1024;
    const auto sooner =
        std::chrono::duration_cast<std::chrono::milliseconds>(lifetime_ / 10 * (depth / (depth + kHalfwayDepth)));
    return std::to_string((lifetime_ - sooner).count());
  }

  void sweep(const Deletion& deletion) {
    std::map<std::string, bool, std::less<>> covered;  // By owner.
    const auto is_covered = [&](std::string_view owner) {
      if (const auto known = covered.find(owner); known != covered.end()) return known->second;
      const Reply label = ask({"GET", label_of(owner)});
      const bool covers =
          deletion.covers(owner, label->len == kTagLetters ? std::optional(text_of(*label)) : std::nullopt);
      return covered.emplace(owner, covers).first->second;
    };
    std::string cursor = "0";
    do {
      const Reply reply = ask({"SCAN", cursor, "MATCH", fmt::format("{}*", kPrefix), "COUNT", "1000"});
      if (reply->elements != 2) fail(ErrorKind::io, "its answer to SCAN is not a cursor and a list");
      cursor = text_of(*reply->element[0]);
      std::vector<std::string_view> command{"UNLINK"};
      for (const redisReply* element : std::span(reply->element[1]->element, reply->element[1]->elements)) {
        const std::string_view name = text_of(*element);
        const auto owner = name.starts_with(kPrefix) ? owner_in(name.substr(kPrefix.size())) : std::nullopt;
        if (owner && is_covered(*owner)) command.push_back(name);
      }
      if (command.size() > 1) ask(command);
    } while (cursor != "0");
    for (const auto& [owner, is_gone] : covered) {
      if (is_gone) ask({"UNLINK", label_of(owner)});
    }
  }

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

  /// Like `ask`, but a refusal is no fault.
  bool accepts(const std::vector<std::string_view>& words) {
    Connection store = connect();
    store->send(words);
    const Reply reply = store->receive_any();
    idle_.put(std::move(store));
    return reply->type != REDIS_REPLY_ERROR;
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
  std::chrono::milliseconds lifetime_;
  IdleConnections<Connection> idle_;
};

}  // namespace

std::unique_ptr<Tier> make_store_tier(StoreAddress address, std::chrono::milliseconds lifetime) {
  return std::make_unique<StoreTier>(std::move(address), lifetime);
}

}  // namespace quire::tiers
