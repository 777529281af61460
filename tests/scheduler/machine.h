#pragma once

#include <deque>
#include <stdexcept>

#include "scheduler/scheduler.h"

namespace quire::testing {

struct Client {
  Sequence sequence;
  int length = 0;
  int tokens_computed = 0;
  Duration first_token{};
  Duration last_token{};
  Duration longest_wait{};
  bool done = false;
};

/// A scheduler on a machine where a step takes 5 ms, and 1 ms more for each token. Its encoder has four
/// stages of 4 ms a token, and a page of features is one block.
class Machine {
 public:
  static constexpr int kTileTokens = 64;

  explicit Machine(std::size_t pages, int sequences = 8, int steps_in_flight = 1,
                   const std::vector<RecurrentState>& recurrent = {})
      : cache(KvLayout::plan(std::array{LayerState{1, 16}}, 16, {}, recurrent), pages, true, 1),
        scheduler(cache, {sequences, 512, sequences, steps_in_flight},
                  {.merge = 4, .stages = std::vector(4, EncoderStage{1000})}) {}

  ~Machine() {
    for (Client& client : clients_) scheduler.remove(client.sequence);
  }

  struct Ask {
    int prompt = 1;
    int reply = 1;
    int tenant = 0;
    int priority = 0;
    int shared = 0;          ///< Tokens at its start that others with this much have too.
    std::vector<int> tiles;  ///< They follow those, each with a token of text after it. Equal numbers are equal tiles.
  };

  Client& add(const Ask& ask) {
    Client& client = clients_.emplace_back();
    CachedSequence& cached = client.sequence.cached;
    cached.id = clients_.size() - 1;
    cached.tokens.assign(ask.prompt, static_cast<TokenId>(clients_.size()));
    std::fill_n(cached.tokens.begin(), ask.shared, 0);
    for (const int tile : ask.tiles) {
      const TokenIndex start(ask.shared + static_cast<int>(cached.tiles.size()) * (kTileTokens + 1));
      cached.tiles.push_back({.tokens = {start, start + kTileTokens}, .grid = {8, 8}});
      cached.tiles.back().digest = {static_cast<std::uint8_t>(tile), static_cast<std::uint8_t>(tile >> 8)};
      cached.tokens.insert(cached.tokens.begin() + start.value(), kTileTokens + 1, 0);
    }
    cached.scope.tenant = TenantId(ask.tenant);
    cached.priority = ask.priority;
    cached.prompt_length = client.sequence.end().value();
    client.sequence.logits_from = client.sequence.end() - 1;
    client.length = cached.prompt_length + ask.reply;
    client.last_token = now;
    scheduler.add(client.sequence);
    return client;
  }

  Duration step() {
    Plan* plan = scheduler.schedule();
    if (plan == nullptr) throw std::logic_error("nothing to run");
    const Duration encoder = std::chrono::milliseconds(plan->batch.piece ? 4 * plan->batch.piece->count : 0);
    const Duration taken = std::chrono::milliseconds(5 + plan->batch.rows()) + encoder;
    encoder_time += encoder;
    now += taken;
    scheduler.commit(*plan, {taken, {}, encoder});
    for (std::size_t entry = 0; entry < plan->sequences.size(); ++entry) {
      Client& client = clients_[plan->sequences[entry]->cached.id];
      client.tokens_computed += plan->batch.entries[entry].tokens.size();
      if (client.sequence.gap() > 0) continue;
      const Duration waited = now - std::exchange(client.last_token, now);
      if (client.sequence.end() == TokenIndex(client.sequence.cached.prompt_length)) {
        client.first_token = waited;
      } else {
        client.longest_wait = std::max(client.longest_wait, waited);
      }
      client.sequence.cached.tokens.push_back(7);
      client.done = client.sequence.end() == TokenIndex(client.length);
      if (client.done) scheduler.remove(client.sequence);
    }
    return taken;
  }

  void steps(int count) {
    while (count-- > 0) step();
  }

  Client& finish(Client& client) {
    while (!client.done) step();
    return client;
  }

  KvCache cache;
  Scheduler scheduler;
  Duration now{};
  Duration encoder_time{};

 private:
  std::deque<Client> clients_;
};

/// With a recurrent state that is as large as 20 pages, and so is saved every 1,280 tokens.
inline Machine hybrid(std::size_t blocks, int sequences = 8, int steps_in_flight = 1) {
  return Machine(blocks, sequences, steps_in_flight, {{20, KvFormat{16, 16}.tile_bytes()}});
}

}  // namespace quire::testing
