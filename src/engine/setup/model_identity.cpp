#include "engine/setup/model_identity.h"

#include <algorithm>
#include <set>
#include <tuple>

#include <unistd.h>

#include "backend/backend.h"
#include "base/interrupts.h"
#include "base/log.h"
#include "base/units.h"
#include "kv_transfer/tiers/record.h"

namespace quire {
namespace {

/// These keep up with most disks.
constexpr int kMostHashingThreads = 8;

/// It gives about a tenth of a core that steps also want, so that the hashing ends even on a server that is never idle.
constexpr int kHashingNiceness = 10;

Digest model_digest(const Digest& weights, const NumericSettings& settings) {
  const std::array numbers{static_cast<int>(tiers::kFormatVersion), static_cast<int>(settings.quantize),
                           settings.kv_bits, settings.bound.size, settings.bound.keep};
  return TaggedHasher().add("weights", weights).add("numerics", settings.numerics).add("settings", numbers).finish();
}

}  // namespace

ModelIdentity::ModelIdentity(const StoredModel& stored, NumericSettings settings, int threads, HashingOptions options)
    : settings_(std::move(settings)), threads_(std::min(threads, kMostHashingThreads)), options_(std::move(options)) {
  weights_.push_back({WeightList::of_model(stored)});
  if (std::optional<WeightList> encoder = WeightList::of_encoder(stored)) weights_.push_back({*std::move(encoder)});
  for (const Weights& weights : weights_) bytes_ += weights.list.bytes();
  unread_bytes_ = bytes_;
}

void ModelIdentity::find(const OnFound& on_found, bool needed) {
  start_ = options_.clock->elapsed();
  awaited_from_ = std::chrono::steady_clock::now();
  if (unread_bytes_ <= options_.most_bytes_before_serving) {
    attempt([this] { hash(); }, on_found);
    return;
  }
  if (options_.cache_folder) store_.emplace(*options_.cache_folder / "digests");
  if (store_) attempt([this] { recall(); }, on_found);
  if (!needed) weights_.clear();
  if (weights_.empty()) return;
  log::info(
      "hashing {} of weights in the background; until that ends, the disk, the store and peers are not used, and "
      "replies have no fingerprint",
      format_size(unread_bytes_));
  background_.emplace(1).post([this, on_found] { attempt([this] { hash_in_background(); }, on_found); });
}

void ModelIdentity::attempt(const std::function<void()>& step, const OnFound& on_found) {
  std::optional<tiers::ModelDigests> found;
  try {
    step();
    if (!std::ranges::all_of(weights_, [](const Weights& weights) { return weights.digest.has_value(); })) return;
    found = {model_digest(*weights_.front().digest, settings_)};
    if (weights_.size() > 1) found->encoder = weights_.back().digest;
    const std::lock_guard lock(mutex_);
    weight_digest_ = weights_.front().digest;
  } catch (const Interrupted&) {
    return;
  } catch (const std::exception& error) {
    log::warning(
        "the weights cannot be hashed, so the disk, the store and peers will not be used, and replies will have no "
        "fingerprint: {}",
        error.what());
  }
  weights_.clear();
  unread_bytes_ = 0;
  on_found(found);
  const std::lock_guard lock(mutex_);
  has_ended_ = true;
  found_ = found;
  ended_.notify_all();
}

std::optional<tiers::ModelDigests> ModelIdentity::await(Duration patience) const {
  std::unique_lock lock(mutex_);
  ended_.wait_until(lock, awaited_from_ + patience, [this] { return has_ended_; });
  return found_;
}

void ModelIdentity::recall() {
  for (auto& [list, digest] : weights_) {
    digest = store_->find(list.fingerprint());
    if (digest) unread_bytes_ -= list.bytes();
  }
}

void ModelIdentity::hash() {
  ThreadPool threads(threads_);
  for (auto& [list, digest] : weights_) {
    if (digest) continue;
    const bool is_traceable = list.shows_writes_from(options_.clock->calendar());
    digest = list.digest(threads, [this](std::size_t bytes) {
      if (stop_.stop_requested()) throw Interrupted();
      read_bytes_ += bytes;
      unread_bytes_ -= bytes;
    });
    if (store_) remember(list, *digest, is_traceable);
  }
}

void ModelIdentity::remember(const WeightList& list, const Digest& digest, bool is_traceable) const {
  if (!is_traceable) {
    log::info("the next start will hash the weights again, since their files' times might not show a change");
  } else if (!store_->add(list.fingerprint(), digest)) {
    log::info("the next start will hash the weights again, since {} cannot be written",
              options_.cache_folder->string());
  }
}

void ModelIdentity::hash_in_background() {
  // On Linux it applies to this thread, and to those that it starts.
  std::ignore = ::nice(kHashingNiceness);
  if (options_.before_hashing) options_.before_hashing(stop_.get_token());
  hash();
  log::info("the weights are hashed, after {:.1f} s", to_seconds(options_.clock->elapsed() - start_));
}

bool ModelIdentity::ends_within(Duration time) const {
  const double seconds_so_far = to_seconds(options_.clock->elapsed() - start_);
  return seconds_so_far * static_cast<double>(unread_bytes_) <= to_seconds(time) * static_cast<double>(read_bytes_);
}

std::vector<Digest> ModelIdentity::related_digests() const {
  const std::lock_guard lock(mutex_);
  if (!weight_digest_) return {};
  std::vector<Digest> digests;
  for (const std::string& numerics : std::set{settings_.numerics, std::string(kPortableNumerics)}) {
    for (const Quantize quantize : {Quantize::as_stored, Quantize::q8_0, Quantize::q4_0, Quantize::q4}) {
      for (const int bits : {16, 8, 4}) {
        for (const KvBound bound : {settings_.bound, KvBound()}) {
          digests.push_back(model_digest(*weight_digest_, {numerics, quantize, bits, bound}));
        }
      }
    }
  }
  return digests;
}

}  // namespace quire
