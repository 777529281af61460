#pragma once

#include <functional>
#include <optional>

#include "kv_transfer/handovers.h"
#include "kv_transfer/restorer.h"
#include "kv_transfer/saver.h"

namespace quire {

/// All that moves state into and out of the process. Its members are for the engine's thread, unless they say.
class Transfers {
 public:
  struct Parts {
    Backend& backend;
    KvCache& cache;
    Scheduler& scheduler;
  };

  /// `model` is the digest of the weights and the numeric settings. `wake` asks for a call of `tend`, from any thread.
  Transfers(const Parts& parts, const EngineOptions& options, const Digest& model, const std::function<void()>& wake);

  /// Takes in what other threads have done, and gives them more.
  void tend();

  /// The time by which `tend` must be called, even if nothing has asked for it.
  std::optional<Duration> due() const;

  void prompt_done(Job& job) { restorer_.release_handover(job); }

  /// After the scheduler has let go of it.
  void job_ended(Job& job);

  void forget_handovers(TenantId tenant) { handovers_.forget(tenant); }

  // For any thread.

  const Digest& model() const { return outside_.model; }
  Handovers& handovers() { return handovers_; }
  std::vector<tiers::Deleter*> deleters() { return outside_.deleters(); }
  std::size_t pending_writes() const { return saver_.pending(); }
  void add_stats(EngineStats& stats);

 private:
  KvCache& cache_;
  Outside outside_;
  PageCopier copier_;
  Handovers handovers_;
  Saver saver_;
  Restorer restorer_;
};

}  // namespace quire
