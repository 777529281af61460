#pragma once

#include "scheduler/plan.h"
#include "scheduler/step_sizer.h"

namespace quire {

/// Decides who has the image encoder, and where each row's features come from: the pool, or the encoder's workspace. A
/// sequence that has reached a tile without features spends its turns on the encoder.
///
/// No step may be planned while one that uses the workspace is in flight.
class EncoderScheduler {
 public:
  EncoderScheduler(KvCache& cache, const Vision& vision, const StepSizer& sizer, const std::vector<Sequence*>& running)
      : cache_(cache), vision_(vision), sizer_(sizer), running_(running) {}

  std::uint64_t encoded_tiles() const { return encoded_tiles_; }

  void note_arrival(const Sequence& sequence) { last_arrival_ = sequence.arrival(); }
  void forget(TenantId tenant) { workspace_.is_shared &= workspace_.key.scope.tenant != tenant; }

  /// The patches that have to be encoded for a sequence's tokens from `start` on.
  double patches_from(const Sequence& sequence, TokenIndex start) const;

  /// The workspace's holder, if this sequence cannot go on until the workspace is free. Otherwise null.
  Sequence* blocker_of(const Sequence& sequence) const;

  /// Adds a piece, if a sequence's next token needs the encoder and can have it. Gives its worth in patches.
  std::optional<double> add_piece(Plan& plan, Sequence& sequence, StepSizer::Budget& budget);

  /// How many of a sequence's next `count` tokens have the features that they need. Leases those in the pool.
  int secure_features(Plan& plan, const Sequence& sequence, int count);

  /// For the batch's last entry.
  void add_features(Plan& plan, const Sequence& sequence);

  void commit(Plan& plan);

  /// For a step that has failed: all the work on its tile is lost.
  void discard(Plan& plan);

 private:
  /// What the backend's one workspace will hold once the planned steps have run: the work on a tile, and then its
  /// features. They stay until another tile takes their place. Sequences are known by their arrival.
  struct Workspace {
    FeatureKey key;
    std::uint64_t claimant = 0;
    std::uint64_t last_arrival = 0;  ///< Later sequences may use the tile, but cannot keep others waiting for it.
    bool is_shared = false;          ///< Otherwise it serves only the claimant.
    int stage = 0;
    int next_token = 0;
  };

  bool is_finished() const { return workspace_.stage == std::ssize(vision_.stages); }
  int patches(const TileSpan& tile) const { return tile.cells() * vision_.merge * vision_.merge; }
  bool is_cached(const Sequence& sequence, const TileSpan& tile) const;
  bool is_in_workspace(const Sequence& sequence, const TileSpan& tile) const;

  /// A sequence that stands in the workspace's tile and keeps it from being replaced, or null.
  Sequence* holder() const;

  /// Claims the workspace too, unless it has a holder.
  void use_workspace(Plan& plan, const Sequence& sequence, const TileSpan& tile);

  KvCache& cache_;
  const Vision& vision_;
  const StepSizer& sizer_;
  const std::vector<Sequence*>& running_;
  Workspace workspace_;
  std::uint64_t last_arrival_ = 0;
  std::uint64_t encoded_tiles_ = 0;
};

}  // namespace quire
