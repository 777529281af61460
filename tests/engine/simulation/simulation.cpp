#include "engine/simulation/simulation.h"

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

#include "engine/engine_core.h"
#include "engine/simulation/client.h"
#include "engine/simulation/fake_backend.h"
#include "engine/simulation/fake_tier.h"

namespace quire::testing {
namespace {

constexpr int kMostClients = 12;

/// Of those that have ended, how many a new request may go on from.
constexpr std::size_t kRecentConversations = 8;

bool uses_workspace(const Batch& batch) {
  return batch.piece || !batch.saves.empty() ||
         std::ranges::any_of(batch.features, [](const FeatureRun& run) { return !run.page; });
}

class Simulation final : FakeBackend::Observer {
 public:
  Simulation(unsigned seed, const SimulationOptions& options)
      : requests_(options.requests),
        dice_(seed),
        world_(World::roll(dice_)),
        device_(world_.settings.layout, world_.settings.capacity().table_limits(),
                world_.info.vision.value_or(Vision())) {
    world_.settings.probe = {[this](std::span<const BlockId> blocks) { device_.poison(blocks); },
                             options.ignores_leases};
    // Without leases, the pool's own records of new features would not hold together.
    if (options.ignores_leases) world_.images.clear();
    FakeExperts* experts = world_.experts ? &experts_.emplace(*world_.experts, dice_, report_) : nullptr;
    auto backend =
        std::make_unique<FakeBackend>(world_, dice_, device_, experts, static_cast<FakeBackend::Observer&>(*this));
    backend_ = backend.get();
    LoadedModel model{.program = {.buffers = {{world_.info.vocabulary_size}}}, .vision = world_.info.vision};
    core_.emplace(std::move(backend), std::move(model), world_.settings,
                  EngineCore::Services{threads_, status_, *backend_});
    if (world_.has_tier) tier_ = &core_->connect<FakeTier>(FakeTier::Rig{dice_, device_, report_});
  }

  SimulationReport run() {
    for (int turns = 0; has_more_to_send() || !clients_.empty() || is_busy(); ++turns) {
      require(turns < 5000 * requests_, "requests make no progress");
      if (has_more_to_send() && std::ssize(clients_) < kMostClients &&
          dice_.one_in(clients_.empty() ? 2 : world_.arrival_odds)) {
        arrive();
      }
      disturb();
      step();
      audit();
    }
    audit_at_end();
    return report_;
  }

 private:
  struct Committed {
    Client* client;
    TokenRange tokens;
  };

  struct PinnedPrefix {
    Conversation conversation;
    EngineRequest request;
    std::size_t blocks = 0;
    std::shared_ptr<PinOrder> order = std::make_shared<PinOrder>();
    int computations = 0;
  };

  /// A request that started with a pin's tokens while that was held.
  struct PinUse {
    SequenceId pin = 0;
    int computations = 0;
  };

  bool has_more_to_send() { return std::cmp_less(report_[Event::requests], requests_); }
  bool is_busy() const { return backend_->is_busy() || (tier_ != nullptr && tier_->is_busy()); }

  template <typename Matches>
  Client* find(const Matches& matches) const {
    const auto found =
        std::ranges::find_if(clients_, [&](const auto& client) { return !client->has_ended() && matches(*client); });
    return found == clients_.end() ? nullptr : found->get();
  }

  /// Null once it has ended.
  Client* client_of(SequenceId id) const {
    return find([&](const Client& client) { return client.id == id; });
  }

  /// A new prompt, an edit or continuation of an earlier conversation, or a twin of a live request.
  Conversation roll_conversation() {
    const Conversation* from = nullptr;
    const auto recent = std::span(history_).last(std::min(history_.size(), kRecentConversations));
    if (!recent.empty() && !dice_.one_in(4)) from = &recent[dice_.below(recent.size())];
    if (!clients_.empty() && dice_.one_in(3)) from = &clients_.back()->conversation;
    Conversation conversation = from != nullptr ? Conversation{from->tenant, from->is_salted, from->tokens}
                                                : Conversation{dice_.below(kTenants), dice_.one_in(5)};
    conversation.edit(world_, dice_);
    return conversation;
  }

  void arrive() {
    Client& client =
        *clients_.emplace_back(std::make_unique<Client>(Client{++report_[Event::requests], roll_conversation()}));
    EngineRequest asked = client.ask(world_, dice_);
    if (dice_.one_in(6) && try_to_pin(client, asked)) return;
    std::unique_ptr<Request> request = open(client, std::move(asked));
    for (const auto& [id, pin] : pins_) {
      const int known = pin.conversation.vouches_for(client.conversation, request->sequence.logits_from, world_);
      if (pin.order->is_held && known > 0) pin_uses_[client.id] = {id, pin.computations};
    }
    status_.admit({1, client.end.value()});
    core_->add(std::move(request));
  }

  /// Within the limits that the server sets.
  bool try_to_pin(Client& client, EngineRequest asked) {
    const std::size_t blocks = Pins::blocks_for(world_.settings.layout, client.end.value());
    std::size_t all = blocks;
    for (const auto& [id, pin] : pins_) all += pin.blocks;
    const std::size_t pool = world_.settings.pool_blocks;
    if (!world_.settings.prefix_cache || !asked.images.empty() || blocks > pool / 4 || all > pool / 2) return false;
    asked.max_tokens = client.question.request.max_tokens = 0;
    asked.hands_over = false;
    PinnedPrefix& pin = pins_[client.id] = {client.conversation, asked, blocks};
    pin.order->make_request = [this, &pin, id = client.id, question = client.question] {
      ++pin.computations;
      ++report_[Event::pins_computed_again];
      const Conversation& own = pin.conversation;
      Client& again = *clients_.emplace_back(
          std::make_unique<Client>(Client{id, {own.tenant, own.is_salted, own.tokens}, question}));
      again.end = TokenIndex(static_cast<int>(own.tokens.size()));
      return open(again, pin.request);
    };
    std::unique_ptr<Request> request = open(client, std::move(asked));
    pin.conversation.keep = client.conversation.keep;
    if (world_.has_state_at(client.end)) pin.conversation.checkpoints = {client.end};
    ++report_[Event::pins];
    status_.admit({1, client.end.value()});
    core_->pin(std::move(request), pin.order);
    return true;
  }

  void unpin(SequenceId id) {
    if (const Client* computing = client_of(id)) computing->channel->cancel();
    core_->unpin(id);
    pins_.erase(id);
  }

  /// Unless it has been displaced or deleted meanwhile, a pin serves whatever else the pool has had to evict.
  void check_pin_use(const Client& client, int cached_tokens) {
    const auto use = pin_uses_.find(client.id);
    const auto pin = use == pin_uses_.end() ? pins_.end() : pins_.find(use->second.pin);
    if (pin == pins_.end() || !pin->second.order->is_held || pin->second.computations != use->second.computations)
      return;
    require(cached_tokens >= std::ssize(pin->second.conversation.tokens), "a pin was evicted");
    ++report_[Event::hits_on_pins];
  }

  std::unique_ptr<Request> open(Client& client, EngineRequest asked) {
    auto request = std::make_unique<Request>(std::move(asked), world_.info);
    client.request = request.get();
    client.conversation.keep = request->sequence.cached.scope.keep;
    report_[Event::own_keeps] += client.conversation.keep != 0 ? 1 : 0;
    client.question.tiles = request->sequence.cached.tiles;
    if (world_.roomy && world_.settings.prefix_cache) {
      for (const Conversation& earlier : history_) {
        const int known = earlier.vouches_for(client.conversation, request->sequence.logits_from, world_);
        client.known = std::max(client.known, known);
      }
    }

    client.is_slow = dice_.one_in(8);
    const auto on_update = [&client] {
      if (client.request->update.finish) client.request = nullptr;
    };
    client.channel = std::make_shared<Channel>(
        on_update, [this, id = client.id] { core_->notify(id); },
        client.is_slow ? dice_.one_of({1, 8, 20}) : Channel::kMostUnreadTokens);
    request->channel = client.channel;
    request->sequence.cached.id = client.id;
    if (world_.speculates) request->proposer = std::make_unique<FakeProposer>(world_.words, dice_.next());
    return request;
  }

  void disturb() {
    if (!world_.roomy && dice_.one_in(2000)) core_->forget(std::to_string(dice_.below(kTenants)));
    if (!pins_.empty() && dice_.one_in(300)) unpin(pins_.begin()->first);
    if (clients_.empty()) return;
    Client& client = *clients_[dice_.below(clients_.size())];
    if (client.has_ended()) return;
    if (client.is_slow && dice_.one_in(2)) client.read();
    if (!dice_.one_in(50)) return;
    report_[Event::cancels_in_flight] += client.request->sequence.cached.is_in_flight() ? 1 : 0;
    client.computed = client.request->sequence.computed();
    client.channel->cancel();
  }

  void step() {
    const bool was_in_flight = backend_->is_busy();
    const std::uint64_t preemptions = core_->scheduler().preemptions();
    const bool has_worked = core_->step({});
    if (!has_worked) core_->load_more();
    require(!was_in_flight || core_->scheduler().preemptions() == preemptions, "a step was in flight at a preemption");
    for (const auto& [client, tokens] : committed_) computed_tokens_ += client->note_step(tokens);
    committed_.clear();
    std::erase_if(clients_, [&](const auto& client) {
      if (client->request == nullptr) finish(*client);
      return client->request == nullptr;
    });
    if (has_worked || clients_.empty() || is_busy()) return;
    require(find([](const Client& client) { return client.request->sequence.is_blocked(); }) != nullptr,
            "the engine sleeps on work that it has accepted");
  }

  void finish(Client& client) {
    if (!client.reply.finish) client.read();
    const StreamUpdate& reply = client.reply;
    Conversation& conversation = client.conversation;
    require_equal_to_cold_run(world_, device_, client.question, conversation.tokens, reply);
    require(reply.finish != FinishReason::cancelled || client.channel->cancelled(), "a request ends unasked");
    require((reply.finish == FinishReason::read_failed) == client.has_failed, "a failed step ends the wrong requests");
    require(reply.failure == (client.has_failed ? FakeBackend::kFailure : ""), "a reply gives the wrong cause");
    const int prompt_length = static_cast<int>(client.question.request.prompt.size());
    const bool prompt_is_done = !conversation.runs.empty() && conversation.runs.back().end.value() >= prompt_length;
    require(!prompt_is_done || reply.cached_tokens >= client.known, "tokens were computed twice");
    if (prompt_is_done) check_pin_use(client, reply.cached_tokens);

    report_[world_.is_recurrent() ? Event::reused_at_checkpoints : Event::reused_in_pages] += reply.cached_tokens;
    if (client.question.request.constraint)
      report_[Event::constrained_tokens] += conversation.tokens.size() - prompt_length;
    if (!client.has_failed && world_.has_state_at(client.computed)) conversation.checkpoints.push_back(client.computed);
    history_.push_back(std::move(conversation));
  }

  void on_forward(FakeBackend::Work& work, const FakeBackend::Work* before) override {
    const Batch& batch = work.batch;
    work.owners.clear();
    for (const BatchEntry& entry : batch.entries) {
      const Client* owner = find([&](const Client& client) {
        return client.request->sequence.is_running() && client.request->sequence.slot() == entry.slot;
      });
      require(owner != nullptr, "an entry has a slot that nobody holds");
      work.owners.push_back({owner->id, owner->question.owner});
      if (!batch.horizons.empty()) note_bidirectional(entry, owner->request->sequence.cached);
    }
    if (batch.piece) work.piece_owner = note_piece(*batch.piece);
    for (const FeatureRun& run : batch.features) {
      ++report_[run.page ? Event::features_from_pages : Event::features_from_workspace];
    }
    if (before == nullptr) return;
    require(!uses_workspace(before->batch), "a step is planned while the encoder's workspace is in use");
    for (const FakeBackend::Owner& owner : before->owners) {
      const Client* client = client_of(owner.request);
      if (client == nullptr || !client->request->sequence.awaits_token() || !client->request->sequence.is_ready())
        continue;
      require(std::ranges::count(work.owners, owner.request, &FakeBackend::Owner::request) == 1, "the batch splits");
    }
  }

  void note_bidirectional(const BatchEntry& entry, const CachedSequence& sequence) {
    const std::span<const TileSpan> tiles = sequence.tiles_in(entry.tokens);
    if (entry.tokens.size() > world_.settings.limits.prompt_tokens && !tiles.empty())
      ++report_[Event::tiles_over_budget];
    if (!tiles.empty() && tiles.front().tokens.begin < entry.tokens.begin) ++report_[Event::starts_inside_tiles];
    report_[Event::lookahead_rows] += entry.lookahead;
  }

  /// Gives its owner.
  FakeBackend::Owner note_piece(const EncoderPiece& piece) {
    const Client* owner = find([&](const Client& client) {
      return std::ranges::count(client.question.tiles, piece.tile.image, &TileSpan::image) > 0;
    });
    require(owner != nullptr, "an image is encoded that nobody wants");
    const bool is_last =
        piece.stage + 1 == std::ssize(world_.info.vision->stages) && piece.first + piece.count == piece.tile.cells();
    if (is_last && world_.roomy && world_.settings.prefix_cache) {
      require(encoded_.emplace(owner->question.owner, piece.tile.digest).second, "a tile was encoded twice");
    }
    return {owner->id, owner->question.owner};
  }

  bool has_ended(SequenceId request) const override { return client_of(request) == nullptr; }

  void on_result(const FakeBackend::Work& work) override {
    for (std::size_t entry = 0; entry < work.owners.size(); ++entry) {
      const BatchEntry& rows = work.batch.entries[entry];
      const TokenRange tokens{rows.tokens.begin, rows.tokens.end - rows.lookahead};
      if (Client* client = client_of(work.owners[entry].request)) {
        committed_.push_back({client, tokens});
      } else {
        report_[Event::wasted_rows] += tokens.size();
      }
    }
  }

  void on_failure(const FakeBackend::Work& work) override {
    const auto expect_failure = [&](const FakeBackend::Owner& owner) {
      if (Client* client = client_of(owner.request)) client->has_failed = true;
    };
    std::ranges::for_each(work.owners, expect_failure);
    ++report_[Event::failed_steps];
    if (!work.batch.piece) return;
    expect_failure(work.piece_owner);
    encoded_.erase({work.piece_owner.hash, work.batch.piece->tile.digest});
    ++report_[Event::failed_pieces];
  }

  void audit() const {
    const PagePool& pool = core_->cache().pool();
    const PoolUsage& usage = pool.usage();
    require(usage.free + usage.cached + usage.held + usage.leased + usage.pinned == pool.size() &&
                usage.free <= pool.size(),
            "the pool does not add up");
    require(core_->cache().layout().devices > 1 || usage.free + pool.used_blocks(0) == pool.size(), "blocks are lost");
  }

  void audit_at_end() {
    while (!pins_.empty()) unpin(pins_.begin()->first);
    const KvCache& cache = core_->cache();
    const PoolUsage& usage = cache.pool().usage();
    require(usage.held + usage.leased == 0, "pages are still in use after the last request");
    if (tier_ != nullptr) tier_->withdraw_offers();
    require(world_.settings.prefix_cache || usage.cached == 0, "pages stay behind without a prefix cache");
    for (int tenant = 0; tenant < kTenants; ++tenant) core_->forget(std::to_string(tenant));
    require(usage.free == cache.pool().size() && cache.index().size() == 0 && cache.states().checkpoints() == 0,
            "pages, nodes or checkpoints are lost");
    require(cache.tile_names().size() == 0 && cache.features().size() == 0, "tiles are lost");
    while (core_->load_more()) {
    }
    if (experts_) experts_->audit();

    const EngineStats stats = status_.stats();
    require(stats.running == 0 && stats.waiting == 0, "requests are still open");
    require(stats.computed_tokens == computed_tokens_, "a wasted row counts as computed");
    require(stats.failed_steps == report_[Event::failed_steps], "a failed step is not counted");
    report_[Event::steps] = stats.steps;
    report_[Event::overlapped_steps] = stats.overlapped_steps;
    report_[Event::accepted_drafts] = stats.accepted_tokens;
    report_[Event::rejected_drafts] = stats.drafted_tokens - stats.accepted_tokens;
    report_[Event::preemptions] = stats.preemptions;
    report_[Event::evicted_blocks] = cache.allocator().evicted_blocks();
    report_[Event::encoded_tiles] = stats.encoded_tiles;
  }

  int requests_;
  Dice dice_;
  World world_;
  FakeDevice device_;
  SimulationReport report_;
  std::optional<FakeExperts> experts_;
  std::vector<std::unique_ptr<Client>> clients_;
  std::vector<Conversation> history_;
  std::map<SequenceId, PinnedPrefix> pins_;
  std::map<SequenceId, PinUse> pin_uses_;
  std::vector<Committed> committed_;  ///< By the step that has just retired.
  std::uint64_t computed_tokens_ = 0;
  std::set<std::pair<std::uint64_t, TileDigest>> encoded_;  ///< Owners and their tiles.

  ThreadPool threads_{1};
  EngineStatus status_{kMostClients};
  std::optional<EngineCore> core_;
  FakeBackend* backend_ = nullptr;  ///< The core owns these two.
  FakeTier* tier_ = nullptr;
};

}  // namespace

SimulationReport simulate(unsigned seed, const SimulationOptions& options) {
  try {
    return Simulation(seed, options).run();
  } catch (const std::logic_error& error) {
    return {.failure = error.what()};
  }
}

}  // namespace quire::testing
