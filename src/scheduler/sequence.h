#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "cache/kv_cache.h"

namespace quire {

/// Guesses at a sequence's next tokens.
struct Draft {
  static constexpr int kMostTokens = 15;

  int size = 0;
  std::array<TokenId, kMostTokens> tokens{};
  std::array<float, kMostTokens> chances{};  ///< That a token and all before it are right.
};

/// One sequence to compute. Its owner fills in the public members, and keeps it in place while it is scheduled.
class Sequence : public CachedSequence {
 public:
  /// The first token whose logits are still wanted: the prompt's last, or its first if it is to be scored. Logits are
  /// not cached, so reuse ends here.
  TokenIndex logits_from;

  /// What may follow its last token. A step may compute some of it too, as further rows with logits.
  Draft draft;

  /// Whether its state before the prompt's last token is to be put on offer. Its owner withdraws the offer.
  bool hands_over = false;
  std::optional<OfferId> offer;

  /// Tokens that are known and not yet computed.
  int gap() const { return end() - computed(); }

  /// Whether all that it lacks is the token that it has just generated.
  bool decoding() const { return gap() == 1 && end() > TokenIndex(prompt_length); }

  bool is_running() const { return state_ == State::running; }

  /// The order of service within a tenant.
  auto turn() const { return std::tuple(priority, deadline_, arrival_); }

 private:
  friend class Scheduler;

  enum class State {
    outside,
    waiting,
    running,  ///< It holds pages.
    parked,   ///< Paused while stalled: it does not queue until it is resumed.
  };

  /// A running sequence computes nothing until this is back at `none`.
  enum class Fetch { none, searching, found, restoring };

  State state_ = State::outside;
  Fetch fetch_ = Fetch::none;
  TokenIndex stored_end_;  ///< What the search found.
  bool stalled_ = false;
  bool in_flight_ = false;
  int drafted_ = 0;  ///< Rows of the step in flight.
  std::uint64_t arrival_ = 0;
  std::vector<int> shifts_;  ///< A token's position less its index, after each number of views.

  /// When its prompt would be done if all pending prompts shared the machine equally. Serving the earliest first lets a
  /// short prompt overtake a long one, though not for ever.
  double deadline_ = 0;
};

}  // namespace quire
