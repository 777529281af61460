#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "engine/setup/model_identity.h"

namespace quire {

/// Gives Engine::fingerprint. Any thread may use it.
class Fingerprint {
 public:
  /// With the identity of the tiers, which is being found already.
  Fingerprint(const ModelIdentity& identity, const Digest& settings) : identity_(identity), settings_(settings) {}

  /// With one of its own, which reads nothing until the first call of `find`.
  Fingerprint(std::unique_ptr<ModelIdentity> identity, const Digest& settings)
      : own_(std::move(identity)), identity_(*own_), settings_(settings) {}

  std::optional<Digest> find() {
    if (own_) std::call_once(started_, [this] { own_->find([](const auto& /*digests*/) {}); });
    const std::optional<tiers::ModelDigests> digests =
        identity_.await(identity_.bytes() <= kMostAwaitedBytes ? kLongestWait : Duration());
    if (!digests) return std::nullopt;
    TaggedHasher hasher;
    hasher.add("model", digests->model).add("encoder", digests->encoder.value_or(Digest()));
    return hasher.add("settings", settings_).finish();
  }

 private:
  static constexpr std::size_t kMostAwaitedBytes = std::size_t{2} << 30;
  static constexpr Duration kLongestWait = std::chrono::seconds(5);  ///< From the start of the hashing.

  std::unique_ptr<ModelIdentity> own_;
  const ModelIdentity& identity_;
  Digest settings_;
  std::once_flag started_;
};

}  // namespace quire
