#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "engine/setup/digest_store.h"
#include "engine/setup/hashing_options.h"
#include "engine/setup/weight_list.h"
#include "kv_transfer/tiers/io_threads.h"
#include "kv_transfer/tiers/keys.h"
#include "quire/options.h"
#include "spec/attention_span.h"

namespace quire {

/// All that the cache's bits depend on, apart from the weights.
struct NumericSettings {
  std::string numerics;  ///< The backend's.
  Quantize quantize = Quantize::as_stored;
  int kv_bits = 16;
  KvBound bound;
};

/// Finds the digests that name a model's records beyond this process. Any thread may use it.
class ModelIdentity {
 public:
  /// Gets nothing if the weights cannot be read.
  using OnFound = std::function<void(const std::optional<tiers::ModelDigests>&)>;

  /// It keeps the model's files open until it has read them, on at most `threads` threads.
  ModelIdentity(const StoredModel& stored, NumericSettings settings, int threads, HashingOptions options = {});

  /// Cancels the hashing.
  ~ModelIdentity() { stop_.request_stop(); }

  /// Once. For weights that are small or remembered, it calls `on_found` before it returns. Others are hashed in the
  /// background, at low priority; but if the digests are not `needed`, they are left unread and nothing is called.
  void find(const OnFound& on_found, bool needed = true);

  /// Of all the weights.
  std::size_t bytes() const { return bytes_; }

  /// What `on_found` got. It waits for that until `patience` after the call of `find`.
  std::optional<tiers::ModelDigests> await(Duration patience) const;

  /// Whether the hashing is over, or at its pace so far will be within `time`.
  bool ends_within(Duration time) const;

  /// The model's digest, and those of the same weights under the settings that can be listed. None until it is found.
  std::vector<Digest> related_digests() const;

 private:
  struct Weights {
    WeightList list;
    std::optional<Digest> digest;
  };

  void recall();
  void hash();
  void remember(const WeightList& list, const Digest& digest, bool is_traceable) const;
  void hash_in_background();

  /// Runs a step. If that fails, or finds the last digest, it ends the search and reports.
  void attempt(const std::function<void()>& step, const OnFound& on_found);

  const NumericSettings settings_;
  const int threads_;
  const HashingOptions options_;
  Duration start_{};
  std::size_t bytes_ = 0;
  std::optional<DigestStore> store_;
  std::vector<Weights> weights_;  ///< The model's, and then any encoder's. Empty once the search is over.

  std::atomic<std::size_t> read_bytes_ = 0;
  std::atomic<std::size_t> unread_bytes_ = 0;

  mutable std::mutex mutex_;
  std::optional<Digest> weight_digest_;
  mutable std::condition_variable ended_;
  bool has_ended_ = false;
  std::optional<tiers::ModelDigests> found_;
  std::chrono::steady_clock::time_point awaited_from_;

  std::stop_source stop_;
  std::optional<tiers::IoThreads> background_;
};

}  // namespace quire
