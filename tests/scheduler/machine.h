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

  int reused_tokens() const { return sequence.cached.reused_tokens(); }
};

/// A scheduler on a machine where a step takes 5 ms, and 1 ms more for each token. Its encoder has four stages of 4 ms
/// a token, and a page of features is one block. Every reply repeats `kReplyToken`.
class Machine {
 public:
  static constexpr int kTileTokens = 64;
  static constexpr int kContext = 40'000;
  static constexpr TokenId kReplyToken = 7;

  struct Model {
    std::vector<LayerState> layers{{1, 16}};
    std::vector<RecurrentState> recurrent;
    bool streams_weights = false;
  };

  /// Its recurrent state is as large as 20 pages, and so is saved every 1,280 tokens.
  static Model hybrid_model() { return {.recurrent = {{20, KvFormat{16, 16}.tile_bytes()}}}; }

  Machine(std::size_t blocks, int sequences, int steps_in_flight, const Model& model)
      : limits{sequences, 512, sequences + Draft::kMostTokens, steps_in_flight, model.streams_weights},
        table_limits{blocks, sequences, kContext, limits.rows()},
        cache(KvLayout::plan(model.layers, 16, {}, model.recurrent), table_limits, true, 1),
        scheduler(cache, limits, {.merge = 4, .stages = std::vector(4, EncoderStage{1000})}) {}

  explicit Machine(std::size_t blocks, int sequences = 8, int steps_in_flight = 1)
      : Machine(blocks, sequences, steps_in_flight, Model()) {}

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
    std::vector<TokenId> history;  ///< Comes before all of that, in a prompt without tiles.
  };

  /// The scheduler is not told where the reply will end, as with an end token.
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
    cached.tokens.insert(cached.tokens.begin(), ask.history.begin(), ask.history.end());
    cached.scope.tenant = TenantId(ask.tenant);
    cached.priority = ask.priority;
    cached.prompt_length = cached.end().value();
    client.sequence.logits_from = cached.end() - 1;
    client.length = cached.prompt_length + ask.reply;
    client.last_token = now;
    scheduler.add(client.sequence);
    return client;
  }

  /// Finishes one step, after planning the next if that can be done.
  Duration step() {
    const Plan* plan = scheduler.oldest() != nullptr ? scheduler.oldest() : schedule();
    if (plan == nullptr) throw std::logic_error("nothing to run");
    if (schedule() != nullptr) ++overlapped_steps;

    const Batch& batch = plan->batch;
    const Duration encoder = std::chrono::milliseconds(batch.piece ? 4 * batch.piece->count : 0);
    const Duration taken = std::chrono::milliseconds(5 + batch.rows()) + encoder;
    encoder_time += encoder;
    now += taken;
    for (std::size_t entry = 0; entry < batch.entries.size(); ++entry) {
      if (plan->sequences[entry] != nullptr)
        advance(clients_[plan->sequences[entry]->cached.id], batch.entries[entry].tokens);
    }
    scheduler.commit(StepTiming{taken, {}, encoder}, host_time);
    for (Sequence* sequence : plan->sequences) {
      if (sequence != nullptr && clients_[sequence->cached.id].done) scheduler.remove(*sequence);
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

  SchedulerLimits limits;
  PageTableLayout::Limits table_limits;
  KvCache cache;
  Scheduler scheduler;
  Duration host_time{};
  Duration now{};
  Duration encoder_time{};
  int overlapped_steps = 0;
  int rows = 0;
  std::size_t edits = 0;

 private:
  const Plan* schedule() {
    const Plan* plan = scheduler.schedule();
    if (plan == nullptr) return nullptr;
    rows += plan->batch.rows();
    edits += plan->batch.edits.size();
    return plan;
  }

  /// Every draft token counts as right.
  void advance(Client& client, TokenRange computed) const {
    CachedSequence& cached = client.sequence.cached;
    client.tokens_computed += computed.size();
    while (!client.done && cached.end() <= computed.end) {
      const Duration waited = now - std::exchange(client.last_token, now);
      if (cached.end() == TokenIndex(cached.prompt_length)) {
        client.first_token = waited;
      } else {
        client.longest_wait = std::max(client.longest_wait, waited);
      }
      cached.tokens.push_back(kReplyToken);
      client.done = cached.end() == TokenIndex(client.length);
    }
  }

  std::deque<Client> clients_;
};

inline Machine hybrid(std::size_t blocks, int sequences = 8, int steps_in_flight = 1) {
  return {blocks, sequences, steps_in_flight, Machine::hybrid_model()};
}

}  // namespace quire::testing
