#include "engine/simulation/simulation.h"

#include <algorithm>
#include <list>
#include <optional>
#include <set>
#include <stdexcept>

#include "engine/simulation/fake_tier.h"
#include "engine/simulation/world.h"

namespace quire::testing {
namespace {

constexpr int kTenants = 3;

struct Client {
  Sequence sequence;
  CachedSequence& cached = sequence.cached;
  int length = 0;  ///< At which it ends.
  int known = 0;   ///< Tokens that earlier requests left in a roomy cache.
  int first_output = 0;
  bool lagging = false;
  std::vector<std::uint64_t> outputs;
  std::vector<int> checkpoints;  ///< Those that it must have left in a roomy cache.
  std::vector<TokenRange> runs;  ///< The tokens that steps have computed for it.
  std::uint64_t owner = 0;       ///< Equal for those that may share.

  /// Its tokens, with the tiles as a conversation spells them.
  std::vector<TokenId> spelling() const {
    std::vector<TokenId> spelled = cached.tokens;
    for (const TileSpan& tile : cached.tiles) {
      std::fill_n(spelled.begin() + tile.tokens.begin.value(), tile.tokens.size(), ~TokenId{tile.digest.back()});
    }
    return spelled;
  }
};

struct Flight {
  Plan* plan;
  std::vector<std::uint64_t> owners;  ///< [entries]
  std::uint64_t piece_owner = 0;
  std::uint64_t frees = 0;
  std::vector<std::uint64_t> outputs;
};

class Simulation {
 public:
  explicit Simulation(unsigned seed)
      : dice_(seed),
        world_(World::roll(dice_)),
        device_(world_.layout, world_.tables(), world_.vision),
        cache_(world_.layout, world_.tables(), world_.reuse,
               world_.vision.feature_page_blocks(world_.layout.block_bytes)),
        scheduler_(cache_, world_.limits, world_.vision) {
    cache_.pool().set_probe({[this](auto blocks) { device_.poison(blocks); }});
    if (world_.has_tier) tier_.emplace(FakeTier::Parts{dice_, device_, cache_, scheduler_, report_});
  }

  ~Simulation() {
    for (Client& client : clients_) scheduler_.remove(client.sequence);
  }

  SimulationReport run(int requests) {
    for (int ticks = 0; std::cmp_less(report_.requests, requests) || !clients_.empty() || is_busy(); ++ticks) {
      require(ticks < 5000 * requests, "requests make no progress");
      if (std::cmp_less(report_.requests, requests) && std::ssize(clients_) < 12 &&
          (clients_.empty() || dice_.one_in(20)))
        arrive();
      disturb();
      if (flights_.empty()) submit();
      if (tier_) tier_->advance();
      if (!flights_.empty()) submit();
      disturb();
      advance();
      if (tier_) tier_->advance();
      audit();
    }
    const PoolUsage& usage = cache_.pool().usage();
    require(usage.held + usage.leased == 0, "pages are still in use after the last request");
    while (cache_.offers().withdraw_oldest()) {
    }
    require(world_.reuse || usage.cached == 0, "pages stay behind without a prefix cache");
    for (int tenant = 0; tenant < kTenants; ++tenant) scheduler_.forget(TenantId(tenant));
    require(usage.free == world_.blocks && cache_.index().size() == 0 && cache_.states().checkpoints() == 0,
            "pages, nodes or checkpoints are lost");
    require(cache_.tile_names().size() == 0 && cache_.features().size() == 0, "tiles are lost");
    report_.encoded_tiles = scheduler_.encoder().encoded_tiles();
    report_.accepted_drafts = scheduler_.accepted_tokens();
    report_.rejected_drafts = scheduler_.drafted_tokens() - scheduler_.accepted_tokens();
    report_.preemptions = scheduler_.preemptions();
    report_.evicted_blocks = cache_.allocator().evicted_blocks();
    return report_;
  }

 private:
  struct Conversation {
    CacheScope scope;
    std::vector<TokenId> tokens;
    std::vector<int> checkpoints;
    std::vector<TokenRange> runs;
  };

  Client& client_of(const Sequence& sequence) {
    return *std::ranges::find(clients_, sequence.cached.id, [](const Client& client) { return client.cached.id; });
  }

  bool is_busy() const { return !flights_.empty() || (tier_ && tier_->is_busy()); }

  ChatOffsets roll_chat(int length) {
    ChatOffsets chat{.generation_prompt = TokenIndex(std::max(length - dice_.one_of({0, 3, 20}), 0))};
    for (int start = dice_.one_of({1, 20, 32}); start < length; start += dice_.one_of({1, 16, 32, 45})) {
      chat.messages.emplace_back(start);
    }
    return chat;
  }

  /// A new prompt, an edit or continuation of an earlier conversation, or a twin of a live request.
  void arrive() {
    Conversation start{{TenantId(dice_.below(kTenants)), {static_cast<std::uint32_t>(dice_.one_in(5))}}, {}};
    const std::span<const Conversation> recent = std::span(history_).last(std::min<std::size_t>(history_.size(), 8));
    if (!recent.empty() && !dice_.one_in(4)) start = recent[dice_.below(static_cast<int>(recent.size()))];
    if (!clients_.empty() && dice_.one_in(3)) start = {clients_.back().cached.scope, clients_.back().spelling()};
    if (dice_.one_in(8)) start.scope.tenant = TenantId(dice_.below(kTenants));
    if (dice_.one_in(2)) start.tokens.resize(dice_.below(static_cast<int>(start.tokens.size()) + 1));
    for (int more = dice_.one_of({0, 1, 10, 32, 90}); more > 0 || start.tokens.empty(); --more) {
      if (!world_.grids.empty() && dice_.one_in(more < 3 ? 3 : 12)) {
        const int tile = dice_.below(static_cast<int>(world_.grids.size()));
        start.tokens.insert(start.tokens.end(), world_.grids[tile].pixels(), ~tile);
      } else {
        start.tokens.push_back(dice_.below(world_.vocabulary));
      }
    }
    start.tokens.resize(std::min<std::size_t>(start.tokens.size(), world_.context));

    Client& client = clients_.emplace_back();
    client.cached.id = report_.requests;
    client.cached.scope = start.scope;
    client.sequence.hands_over = tier_ && dice_.one_in(4);
    client.owner =
        1 + (world_.reuse || tier_ ? start.scope.tenant.value() * 2 + start.scope.salt[0] : report_.requests);
    client.cached.tiles = world_.find_tiles(start.tokens);
    client.cached.tokens = start.tokens;
    client.cached.priority = dice_.one_of({0, 0, 0, -1, 5});
    client.cached.prompt_length = client.sequence.end().value();
    if (dice_.one_in(2)) client.cached.chat = roll_chat(client.cached.prompt_length);
    client.first_output = dice_.one_in(10) ? 0 : client.cached.prompt_length - 1;
    client.sequence.logits_from = TokenIndex(client.first_output);
    client.length = std::min(client.cached.prompt_length + dice_.one_of({0, 1, 5, 33, 70}), world_.context);
    client.sequence.max_end = TokenIndex(dice_.one_in(2) ? client.length : world_.context);
    for (const Conversation& earlier : history_) {
      if (!world_.roomy || !world_.reuse || earlier.scope != client.cached.scope) continue;
      const auto shared =
          std::ranges::mismatch(client.cached.tokens, earlier.tokens).in1 - client.cached.tokens.begin();
      const int usable = std::min<int>(shared, client.first_output);
      // A restore leaps to its point, so a conversation vouches for that and for what it has computed itself.
      for (const TokenRange run : earlier.runs) {
        if (!world_.recurrent.empty() || run.begin.value() > usable) continue;
        client.known = std::max(client.known, std::min(run.end.value(), usable));
      }
      for (const int point : earlier.checkpoints) {
        if (point <= usable) client.known = std::max(client.known, point);
      }
    }
    scheduler_.add(client.sequence);
    ++report_.requests;
  }

  void disturb() {
    if (!world_.roomy && dice_.one_in(2000)) scheduler_.forget(TenantId(dice_.below(kTenants)));
    if (clients_.empty()) return;
    Client& client = *std::next(clients_.begin(), dice_.below(static_cast<int>(clients_.size())));
    if (client.lagging && dice_.one_in(10)) {
      client.lagging = false;
      scheduler_.resume(client.sequence);
    }
    if (dice_.one_in(100)) {
      for (const Flight& flight : flights_) {
        report_.cancels_in_flight += std::ranges::count(flight.plan->sequences, &client.sequence);
      }
      finish(client);
    }
  }

  void submit() {
    Plan* plan = scheduler_.schedule();
    if (plan == nullptr) {
      const bool waits_for_something = is_busy() || std::ranges::any_of(clients_, &Client::lagging);
      require(clients_.empty() || waits_for_something, "the scheduler sleeps on work that it has accepted");
      return;
    }
    require(plan->batch.rows() <= world_.limits.rows() && std::ssize(plan->batch.output_rows) <= world_.limits.outputs,
            "a step overflows its buffers");
    Flight& flight = flights_.emplace_back(Flight{plan});
    flight.frees = device_.frees();
    for (const Sequence* sequence : plan->sequences) {
      flight.owners.push_back(client_of(*sequence).owner);
    }
    if (plan->batch.piece) {
      flight.piece_owner = client_of(*plan->encoding).owner;
      note_piece(*plan->batch.piece, flight.piece_owner);
    }
    for (const FeatureRun& run : plan->batch.features)
      ++(run.page ? report_.runs_from_pages : report_.runs_from_workspace);
    require(std::ranges::count_if(flights_, touches_workspace) <= 1, "two steps in flight use the encoder's workspace");
  }

  static bool touches_workspace(const Flight& flight) {
    const Batch& batch = flight.plan->batch;
    return batch.piece || !batch.saves.empty() ||
           std::ranges::any_of(batch.features, [](const FeatureRun& run) { return !run.page; });
  }

  void note_piece(const EncoderPiece& piece, std::uint64_t owner) {
    require(piece.count > 0 && piece.count <= world_.vision.piece_tokens(), "a piece overflows its buffers");
    if (piece.stage + 1 < std::ssize(world_.vision.stages) || piece.first + piece.count < piece.tile.tokens.size())
      return;
    const bool is_new = encoded_.emplace(owner, piece.tile.digest.back()).second;
    require(is_new || !world_.roomy || !world_.reuse, "a tile was encoded twice");
  }

  /// Lets any one step do some more of its work, and perhaps retire.
  void advance() {
    if (flights_.empty()) return;
    Flight& flight = flights_.front();
    Batch& batch = flight.plan->batch;
    device_.start(batch, flight.piece_owner, flight.frees);
    flight.outputs.resize(batch.rows());
    for (std::size_t index = 0; index < batch.entries.size(); ++index) {
      const BatchEntry& entry = batch.entries[index];
      TokenId& last = last_sampled_[entry.slot.value()];
      if (batch.tokens[entry.first_row] == kLastSampled) batch.tokens[entry.first_row] = last;
      device_.run(batch, entry, flight.owners[index], flight.outputs);
      last = flight.outputs[entry.first_row + entry.tokens.size() - 1] % world_.vocabulary;
    }
    retire(flight);
    flights_.erase(flights_.begin());
  }

  void retire(Flight& flight) {
    Plan& plan = *flight.plan;
    Batch& batch = plan.batch;
    // A step that faults leaves rubbish where it should have written, and its requests end.
    if (dice_.one_in(1000)) {
      for (std::size_t entry = 0; entry < batch.entries.size(); ++entry) {
        device_.run(batch, batch.entries[entry], 0, flight.outputs);
        if (plan.sequences[entry] != nullptr) finish(client_of(*plan.sequences[entry]));
      }
    }
    for (std::size_t index = 0; index < batch.entries.size(); ++index) {
      if (plan.sequences[index] != nullptr) read_outputs(flight, index);
    }
    const auto microseconds = [&](int most) { return std::chrono::microseconds(dice_.below(most)); };
    const Duration encoder = batch.piece ? batch.piece->count * microseconds(20'000) : Duration();
    const Duration weights = std::chrono::milliseconds(world_.drafts ? 50 : 1);
    scheduler_.commit({batch.rows() * microseconds(3000) + weights + encoder, microseconds(1000), encoder});

    for (std::size_t index = 0; index < batch.entries.size(); ++index) {
      if (plan.sequences[index] == nullptr) continue;
      Client& client = client_of(*plan.sequences[index]);
      note_checkpoints(client, batch.entries[index].tokens);
      client.runs.push_back({batch.entries[index].tokens.begin, client.sequence.computed()});
      react(client);
    }
    // The step's arrays are free now, so nothing may depend on them.
    std::ranges::fill(batch.tokens, -1);
  }

  /// Takes an entry's outputs up to its first wrong draft token, and the tokens that they give.
  void read_outputs(const Flight& flight, std::size_t index) {
    const Batch& batch = flight.plan->batch;
    const BatchEntry& entry = batch.entries[index];
    Client& client = client_of(*flight.plan->sequences[index]);
    for (const int row : batch.output_rows) {
      if (row < entry.first_row || row >= entry.first_row + entry.tokens.size()) continue;
      const int at = entry.tokens.begin.value() + row - entry.first_row;
      if (at >= client.cached.prompt_length && batch.tokens[row] != client.cached.tokens[at]) return;
      client.outputs.push_back(flight.outputs[row]);
      if (at + 1 < client.sequence.end().value()) continue;
      if (at + 1 < client.length) client.cached.tokens.push_back(client.outputs.back() % world_.vocabulary);
      if (client.sequence.end() == TokenIndex(client.length)) return;
    }
  }

  /// A draft may run past the end of its reply, as before an end token, but not past the context.
  void propose(Client& client) {
    client.sequence.draft.size =
        std::min(dice_.one_of({0, 1, 3, Draft::kMostTokens}), world_.context - client.sequence.end().value());
    for (TokenId& token : client.sequence.draft.tokens) token = dice_.below(world_.vocabulary);
    client.sequence.draft.chances.fill(1);
  }

  static void note_checkpoints(Client& client, TokenRange computed) {
    const TokenIndex last_token(client.cached.prompt_length - 1);
    const TokenIndex last = std::min(client.cached.chat.generation_prompt.value_or(last_token), last_token);
    const TokenIndex after_tiles =
        client.cached.tiles.empty() ? last : std::min(client.cached.tiles.back().tokens.end, last_token);
    for (const TokenIndex point :
         {client.cached.chat.messages.empty() ? last : client.cached.chat.messages.front(), after_tiles, last}) {
      if (computed.contains(point - 1)) client.checkpoints.push_back(point.value());
    }
  }

  void react(Client& client) {
    if (client.sequence.computed() >= TokenIndex(client.cached.prompt_length)) {
      require(client.cached.reused_tokens() >= client.known, "tokens were computed twice");
      if (client.sequence.end() == TokenIndex(client.length)) return finish(client, true);
      if (world_.drafts) propose(client);
    }
    if (dice_.one_in(100)) {
      client.lagging = true;
      scheduler_.stall(client.sequence);
    }
  }

  void finish(Client& client, bool is_done = false) {
    const std::vector<std::uint64_t> expected =
        device_.expected(client.cached.tokens, client.owner, client.cached.tiles);
    require(client.first_output + client.outputs.size() <= expected.size() &&
                std::equal(client.outputs.begin(), client.outputs.end(), expected.begin() + client.first_output),
            "a reply differs from its cold run");
    report_.reused_tokens += client.cached.reused_tokens();
    if (!world_.recurrent.empty()) report_.reused_at_checkpoints += client.cached.reused_tokens();
    if (is_done || !client.cached.is_in_flight()) client.checkpoints.push_back(client.sequence.computed().value());
    history_.push_back({client.cached.scope, client.spelling(), client.checkpoints, client.runs});
    history_.back().tokens.resize(client.sequence.computed().value());
    scheduler_.remove(client.sequence);
    if (tier_) tier_->pull(client.sequence);
    clients_.remove_if([&](const Client& other) { return &other == &client; });
  }

  void audit() {
    const PagePool& pool = cache_.pool();
    const PoolUsage& usage = pool.usage();
    require(usage.free + usage.cached + usage.held + usage.leased == world_.blocks && usage.free <= world_.blocks &&
                usage.free == pool.recycled_blocks().size() + pool.untouched_blocks(),
            "the pool does not add up");
  }

  Dice dice_;
  World world_;
  FakeDevice device_;
  KvCache cache_;
  Scheduler scheduler_;
  std::list<Client> clients_;
  std::vector<Flight> flights_;
  std::vector<Conversation> history_;
  std::set<std::pair<std::uint64_t, int>> encoded_;  ///< Owners and their tiles.
  std::array<TokenId, 16> last_sampled_{};
  SimulationReport report_;
  std::optional<FakeTier> tier_;
};

}  // namespace

SimulationReport simulate(unsigned seed, int requests) {
  try {
    return Simulation(seed).run(requests);
  } catch (const std::logic_error& error) {
    return {.failure = error.what()};
  }
}

}  // namespace quire::testing
