#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "kv_transfer/handovers.h"
#include "kv_transfer/host_saver.h"
#include "kv_transfer/postponed_saves.h"
#include "kv_transfer/restorer.h"
#include "kv_transfer/saver.h"

namespace quire {

/// The connector to the host's memory, the disk, Redis and other workers. All but the first need the model's digests:
/// until `set_model` they miss, and writes to them are postponed. Deletions do not wait.
class TierConnector final : public KvConnector {
 public:
  /// `host_bytes` is the size of the host tier, or 0. `wake` asks for a call of `poll`, from any thread.
  TierConnector(const Parts& parts, const EngineOptions& options, std::size_t host_bytes,
                const std::function<void()>& wake);

  void add(const Sequence& sequence, SequenceTransfer transfer) override;
  void prompt_done(const Sequence& sequence) override { restorer_.release_handover(sequence.cached); }
  void remove(const Sequence& sequence) override;
  void forget(TenantId tenant) override { handovers_.forget(tenant); }
  void poll() override;

  /// Forgets what it keeps of a tenant in this process's memory.
  void forget_copies(const tiers::TenantTag& tenant);

  /// The time by which `poll` must be called, even if nothing has asked for it.
  std::optional<Duration> due() const;

  /// The writes that wait for the model's digests.
  PostponedSaves& postponed() { return postponed_; }

  // For any thread.

  /// At most once. Nothing means that the digests will never be known.
  void set_model(const std::optional<tiers::ModelDigests>& model);
  std::optional<tiers::ModelDigests> model() const { return is_model_set_ ? model_ : std::nullopt; }

  /// Hashes the prompt, which `add` would otherwise do on the engine's thread.
  void prepare(const Sequence& sequence, SequenceTransfer& transfer) const;

  TierSet& tier_set() { return tier_set_; }
  Handovers& handovers() { return handovers_; }
  std::size_t pending_writes() const;

 private:
  void save(const CachedSequence& sequence, std::span<const StatePart> parts, bool fresh);

  /// Brings all that began without the model's digests up to date.
  void adopt_model();

  Offers& offers_;
  std::function<void()> wake_;
  std::optional<tiers::ModelDigests> model_;  ///< Written before the flag is set.
  std::atomic<bool> is_model_set_ = false;
  bool is_model_adopted_ = false;

  SequenceTransfers sequences_;
  TierSet tier_set_;
  PageCopier copier_;
  Handovers handovers_;
  PostponedSaves postponed_;
  Saver saver_;
  std::optional<HostSaver> host_saver_;
  Restorer restorer_;
};

}  // namespace quire
