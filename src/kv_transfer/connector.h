#pragma once

#include <optional>

#include "backend/backend.h"
#include "kv_transfer/tiers/keys.h"
#include "scheduler/scheduler.h"
#include "spec/transfers.h"

namespace quire {

/// What a connector keeps for one sequence.
class SequenceTransfer {
 public:
  SequenceTransfer(const tiers::KeyChain::Scope& scope, const CachedSequence& sequence,
                   std::optional<WorkerAddress> prefiller)
      : prefilled_by(std::move(prefiller)),
        is_prompt_long_(sequence.scope.is_long),
        short_keys_(scope, sequence.tiles) {}

  std::optional<WorkerAddress> prefilled_by;  ///< Until that worker has been told to let go.

  const std::optional<Digest>& model() const { return short_keys_.model(); }

  void set_model(const tiers::ModelDigests& digests) {
    short_keys_.set_model(digests);
    if (long_keys_) long_keys_->set_model(digests);
  }

  /// For all the tokens that the sequence has, in the scope that it is in. The first call hashes the prompt.
  tiers::KeyChain& keys(const CachedSequence& sequence) {
    if (sequence.scope.is_long && !long_keys_) long_keys_ = short_keys_.for_long_scope();
    tiers::KeyChain& chain = long_keys_ ? *long_keys_ : short_keys_;
    chain.extend(sequence.tokens);
    return chain;
  }

  /// For the prompt, in the scope that it began in. That is what a handover holds.
  const tiers::KeyChain& prompt_keys() const { return is_prompt_long_ && long_keys_ ? *long_keys_ : short_keys_; }

  /// It needs the model.
  Digest handover_name(const CachedSequence& sequence) const {
    return prompt_keys().digest(TokenIndex(sequence.prompt_length - 1));
  }

 private:
  bool is_prompt_long_;
  tiers::KeyChain short_keys_;
  std::optional<tiers::KeyChain> long_keys_;
};

/// Moves KV into and out of the process. When it is made, it becomes the scheduler's Fetcher and the cache's write-back
/// handler. These members are for the engine's thread.
class KvConnector {
 public:
  /// They must outlive it.
  struct Parts {
    Backend& backend;
    KvCache& cache;
    Scheduler& scheduler;
  };

  virtual ~KvConnector() = default;

  /// Before the scheduler gets the sequence.
  virtual void add(const Sequence& sequence, SequenceTransfer transfer) = 0;

  virtual void prompt_done(const Sequence& sequence) = 0;

  /// After the scheduler has let go of it. Its offer, if any, becomes a handover.
  virtual void remove(const Sequence& sequence) = 0;

  /// Ends a tenant's handovers.
  virtual void forget(TenantId tenant) = 0;

  /// Takes in what other threads have done, and gives them more.
  virtual void poll() = 0;
};

}  // namespace quire
