#pragma once

#include <cstdint>

#include "cache/feature_index.h"
#include "spec/step.h"

namespace quire {

/// What the backend's one workspace for a view will hold once the planned steps have run: the encoder's progress, and
/// then the view's features. They stay until another view takes their place.
///
/// Sequences are known by their numbers, in order of arrival.
class EncoderSlot {
 public:
  struct Claim {
    FeatureKey key;
    std::uint64_t sequence = 0;
    std::uint64_t last_arrival = 0;  ///< Later sequences may use the view, but cannot keep others waiting for it.
    bool is_shared = false;          ///< Otherwise it serves only the sequence that claimed it.
  };

  explicit EncoderSlot(int stages) : stages_(stages) {}

  const Claim& claim() const { return claim_; }

  bool holds(const FeatureKey& key, std::uint64_t sequence) const {
    return key == claim_.key && (claim_.is_shared || sequence == claim_.sequence);
  }

  bool is_finished() const { return stage_ == stages_; }

  /// Keeps the progress if it holds the view already.
  void take(const Claim& claim) {
    if (!holds(claim.key, claim.sequence)) stage_ = next_ = 0;
    claim_ = claim;
  }

  /// The rest of the current stage.
  EncoderPiece rest(const ViewSpan& view) const { return {view, stage_, next_, view.tokens.size() - next_}; }

  void advance(const EncoderPiece& piece) {
    next_ = (piece.first + piece.count) % piece.view.tokens.size();
    if (next_ == 0) ++stage_;
  }

  void forget(TenantId tenant) {
    if (claim_.key.scope.tenant == tenant) claim_.is_shared = false;
  }

 private:
  int stages_;
  Claim claim_;
  int stage_ = 0;
  int next_ = 0;
};

}  // namespace quire
