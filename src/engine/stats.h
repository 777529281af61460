#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/histogram.h"
#include "spec/device_usage.h"
#include "spec/transfers.h"
#include "spec/weight_usage.h"

namespace quire {

struct TokenTally {
  std::uint64_t prompt_tokens = 0;  ///< Of requests whose prompts are done.
  std::uint64_t cached_tokens = 0;  ///< Those of them that the cache supplied.
  std::uint64_t generated_tokens = 0;

  void add(const TokenTally& more) {
    prompt_tokens += more.prompt_tokens;
    cached_tokens += more.cached_tokens;
    generated_tokens += more.generated_tokens;
  }
};

/// Its tally is that of all tenants.
struct EngineStats : TokenTally {
  /// The pool. Total = used (held by requests or leases) + cached (idle) + free.
  std::size_t total_bytes = 0;
  std::size_t used_bytes = 0;
  std::size_t cached_bytes = 0;
  std::size_t free_bytes = 0;

  /// Saved recurrent states. Their bytes are part of those above.
  std::size_t checkpoints = 0;
  std::size_t checkpoint_bytes = 0;

  std::size_t pinned_bytes = 0;  ///< Of pins, where no request holds them. It is part of the cached bytes.
  std::size_t draft_bytes = 0;   ///< The state of a draft model or an MTP layer. It is part of the cached bytes.

  int running = 0;
  int waiting = 0;  ///< Queued or preempted.

  WeightUsage weights;
  std::optional<DeviceUsage> device;  ///< None on the CPU.
  std::vector<TierStats> tiers;
  std::size_t pending_writes = 0;  ///< Pages and states on their way to the tiers.
  std::size_t handovers = 0;       ///< Prompts whose state waits for another worker.

  /// Counts since start-up.
  std::uint64_t steps = 0;
  std::uint64_t overlapped_steps = 0;  ///< Those that went to the device while another was in flight.
  std::uint64_t failed_steps = 0;      ///< Their weights could not be read. They are not among `steps`.
  std::uint64_t computed_tokens = 0;   ///< Run through the model: prompts, replies and recomputation.
  std::uint64_t drafted_tokens = 0;    ///< Draft tokens that were run through the model.
  std::uint64_t accepted_tokens = 0;   ///< Those of them that were right. Only these count as computed.
  std::uint64_t encoded_tiles = 0;     ///< Of images.
  std::uint64_t preemptions = 0;
  std::uint64_t evicted_bytes = 0;
  double busy_seconds = 0;   ///< That the engine's thread has not slept.
  double model_seconds = 0;  ///< The part of them that the backend took.
  Histogram queueing;        ///< Before a sequence's first step.
  Histogram token_gaps;
};

/// One tenant's part of an engine. Nothing in it depends on what others hold or do.
struct TenantView {
  static constexpr std::size_t kMostRequests = 256;
  static constexpr std::size_t kMostConversations = 64;

  /// Its bytes of the pool, of one kind.
  struct Share {
    std::string kind;  ///< full, window, latent, recurrent or images.
    std::size_t held_bytes = 0;
    std::size_t leased_bytes = 0;
    std::size_t cached_bytes = 0;
    std::size_t pinned_bytes = 0;  ///< A part of the cached ones.
  };

  struct Sequence {
    std::string label;
    bool is_running = false;
    int prompt_tokens = 0;
    int computed_tokens = 0;
    int generated_tokens = 0;
  };

  /// What the prefix index has of a request that has ended, unless a later one has gone on from there.
  struct Conversation {
    std::string label;
    int tokens = 0;
    int shared_tokens = 0;    ///< In the pages that it has in common with another of these,
    std::string shares_with;  ///< and the label of that one.
  };

  std::vector<Share> shares;
  std::vector<Conversation> conversations;  ///< The latest first.
  int running = 0;
  int waiting = 0;
  std::vector<Sequence> sequences;  ///< The running first, each from the oldest; at most kMostRequests.
  TokenTally tally;  ///< Since start-up. Unless the tenant is enrolled, it may be reset once that holds nothing.
};

}  // namespace quire
