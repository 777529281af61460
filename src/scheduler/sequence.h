#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "cache/kv_cache.h"
#include "spec/draft.h"
#include "spec/step.h"

namespace quire {

/// How far a sequence's fetch from the tiers has come.
class FetchProgress {
 public:
  /// A running sequence computes nothing meanwhile.
  bool is_open() const { return stage_ != Stage::none; }
  bool is_restoring() const { return stage_ == Stage::restoring; }

 private:
  friend class TransferScheduler;

  enum class Stage { none, searching, found, restoring };

  Stage stage_ = Stage::none;
  TokenIndex end_;  ///< What the search found.
};

/// One sequence to compute. Its owner fills in the public members, and keeps it in place while it is scheduled.
class Sequence {
 public:
  CachedSequence cached;

  /// The first token whose logits are still wanted: the prompt's last, or its first if it is to be scored. Logits are
  /// not cached, so reuse ends here.
  TokenIndex logits_from;

  /// No token's logits are wanted from here on.
  TokenIndex logits_end{kUnlimited};

  // As in BatchEntry.
  int adapter = kNoAdapter;
  TokenIndex second_text{kUnlimited};

  /// It never has more tokens than this, so nothing is planned ahead of a step that takes it there.
  TokenIndex max_end{kUnlimited};

  /// With LongRoPE, the most tokens that it may have in a short scope. No row from here on is computed in that scope.
  TokenIndex short_end{kUnlimited};

  /// What may follow its last token. A step may compute some of it too, as further rows with logits.
  Draft draft;

  /// The chance that a draft model's next token for it is right, if those before it are.
  float draft_acceptance = Draft::kUsualAcceptance;

  /// Steps try so many tokens of its draft, whatever they cost.
  int forced_drafts = 0;

  /// Whether its state before the prompt's last token is to be put on offer. Its owner withdraws the offer.
  bool hands_over = false;
  std::optional<OfferId> offer;

  /// Those whose room it has taken. Its owner computes them again once it has ended.
  std::vector<SequenceId> displaced_pins;

  FetchProgress fetch;

  TenantId tenant() const { return cached.scope.tenant; }
  TokenIndex end() const { return cached.end(); }
  TokenIndex computed() const { return cached.computed(); }
  TokenIndex scheduled() const { return cached.scheduled(); }

  /// While it runs. It may get another after a preemption, and others may have had it meanwhile.
  SequenceSlot slot() const { return cached.slot; }

  /// Whether its next row's token is the one that a step in flight will draw.
  bool awaits_token() const { return cached.is_in_flight() && scheduled() >= end(); }

  /// Whether its next row's token is the latest of its reply.
  bool decoding() const {
    return awaits_token() || (scheduled() + 1 == end() && end() > TokenIndex(cached.prompt_length));
  }

  bool is_running() const { return state_ == State::running; }

  /// Whether a running sequence waits for its reader or for a tier.
  bool is_blocked() const { return stalled_ || fetch.is_open(); }

  /// Whether the next step could compute a running sequence.
  bool is_ready() const { return !is_blocked() && !(awaits_token() && (end() + 1 >= max_end || end() >= short_end)); }

  bool has_outgrown_scope() const { return end() > short_end; }

  /// Moves it to the long scope. It must hold no pages.
  void make_long() {
    cached.scope.is_long = true;
    short_end = TokenIndex(kUnlimited);
  }

  /// A token's rotary position.
  Place place_of(TokenIndex index, const Vision& vision) const;

  /// Its number in the order of arrival.
  std::uint64_t arrival() const { return arrival_; }

  /// The order of service within a tenant.
  auto turn() const { return std::tuple(cached.priority, deadline_, arrival_); }

 private:
  friend class Scheduler;

  enum class State {
    outside,
    waiting,
    running,  ///< It holds pages.
    parked,   ///< Preempted while stalled: it does not queue until it is resumed.
  };

  State state_ = State::outside;
  bool stalled_ = false;
  int drafted_ = 0;  ///< Rows of the step in flight.
  std::uint64_t arrival_ = 0;
  std::vector<int> shifts_;  ///< A token's position less its index, after each number of tiles.

  /// When its prompt would be done if all pending prompts shared the machine equally. Serving the earliest first lets a
  /// short prompt overtake a long one, though not for ever.
  double deadline_ = 0;
};

}  // namespace quire
