#pragma once

#include <functional>
#include <optional>

#include "kv_transfer/handovers.h"
#include "kv_transfer/restorer.h"
#include "kv_transfer/saver.h"

namespace quire {

/// The connector to the disk, Redis and other workers.
class TierConnector final : public KvConnector {
 public:
  /// `model` is the digest of the weights and the numeric settings. `wake` asks for a call of `poll`, from any thread.
  TierConnector(const Parts& parts, const EngineOptions& options, const Digest& model,
                const std::function<void()>& wake);

  void add(const Sequence& sequence, SequenceTransfer transfer) override;
  void prompt_done(const Sequence& sequence) override { restorer_.release_handover(sequence.cached); }
  void remove(const Sequence& sequence) override;
  void forget(TenantId tenant) override { handovers_.forget(tenant); }
  void poll() override;

  /// The time by which `poll` must be called, even if nothing has asked for it.
  std::optional<Duration> due() const;

  // For any thread.

  TierSet& tier_set() { return tier_set_; }
  Handovers& handovers() { return handovers_; }
  std::size_t pending_writes() const { return saver_.pending(); }

 private:
  SequenceTransfers sequences_;
  TierSet tier_set_;
  PageCopier copier_;
  Handovers handovers_;
  Saver saver_;
  Restorer restorer_;
};

}  // namespace quire
