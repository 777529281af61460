#pragma once

#include <span>
#include <vector>

#include "base/clock.h"
#include "scheduler/draft_sizer.h"
#include "scheduler/plan.h"

namespace quire {

/// Plans the passes of a draft model or an MTP layer, which run between two steps while none is in flight. A round of
/// passes first computes the true tokens that the draft lacks, and then draws one draft token in each pass, for as long
/// as that is expected to pay.
///
/// An MTP layer's row for a token takes the model's hidden state there and the token after it, so it must follow every
/// step, of a prompt too. A draft model catches up only once it is wanted.
class DraftScheduler {
 public:
  struct Draw {
    const Sequence* sequence = nullptr;
    int place = 0;  ///< In its draft.
  };

  struct Pass {
    Batch batch;
    std::vector<Draw> draws;  ///< For each output row.
    std::vector<int> long_rows;
  };

  struct Drawn {
    TokenId token = 0;
    float chance = 0;  ///< That it and those before it are right.
  };

  /// `rows` is the most in a pass.
  DraftScheduler(KvCache& cache, DraftSizer& sizer, const Vision& vision, const std::vector<Sequence*>& running,
                 int rows)
      : cache_(cache), sizer_(sizer), vision_(vision), running_(running), rows_(rows) {}

  /// Whether a round should follow the next step.
  bool is_wanted() const;

  /// Starts a round after a step has been committed.
  void begin(const Plan& step);

  /// Null at the round's end. Each pass must reach the device, and be committed or discarded before the next.
  const Pass* next_pass();

  /// `drawn` has one for each of the pass's output rows. A chance of 0 ends that sequence's draft.
  void commit(std::span<const Drawn> drawn, Duration time);

  /// Ends the round after a pass has failed.
  void discard();

 private:
  /// A sequence's part in a round.
  struct Member {
    Sequence* sequence = nullptr;
    TokenIndex known;      ///< The draft's rows before this have true tokens.
    TokenIndex round_end;  ///< Those that this round computes.
    BatchEntry step;       ///< Its rows in the model's step.
    int most_drawn = 0;
    int drawn = 0;
    Drawn last{.chance = 1};
    TokenRange rows;  ///< In the current pass.
  };

  const KvLayout::Draft& layout() const { return cache_.layout().draft; }
  bool is_mtp() const { return layout().token_shift > 0; }
  bool all_decode() const;
  void add_member(Sequence& sequence, const BatchEntry& entry, bool may_draw);
  TokenRange next_rows(const Member& member, int room, double least_chance) const;
  void add_rows(const Member& member);

  KvCache& cache_;
  DraftSizer& sizer_;
  const Vision& vision_;
  const std::vector<Sequence*>& running_;
  int rows_;

  std::vector<Member> members_;
  DraftSizer::Round round_;
  Pass pass_;
};

}  // namespace quire
