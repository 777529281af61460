#pragma once

#include <span>
#include <vector>

#include "spec/chat_offsets.h"
#include "spec/kv_layout.h"
#include "spec/vision.h"

namespace quire {

/// How far apart resume points are put, in tokens. The more that one costs to keep, the further.
struct PointSpacing {
  /// Computing this many tokens again is cheaper than keeping any state.
  static constexpr int kLeast = 16;

  int messages = kLeast;
  int interval = kUnlimited;

  static PointSpacing of(const KvLayout& layout);
};

/// The points of one sequence at which later ones may want to resume. Recurrent state is checkpointed there, and
/// windows that end there are kept.
class ResumePoints {
 public:
  /// It counts from the next `plan`.
  void set_spacing(PointSpacing spacing) { spacing_ = spacing; }

  /// Chooses the points for a sequence that starts to compute at `from`. Forks stay from earlier calls.
  void plan(const ChatOffsets& chat, std::span<const TileSpan> tiles, int prompt_length, TokenIndex from);

  /// Notes that another sequence's tokens part from this one's here. It counts from the next `plan`.
  void add_fork(TokenIndex point);

  TokenIndex from() const { return from_; }

  /// The first point after `index`.
  TokenIndex after(TokenIndex index) const;

  bool contains(TokenIndex point) const { return point > TokenIndex(0) && after(point - 1) == point; }

  /// The points that are used most: the system prompt's end, the last image's, forks, and the last one in the prompt.
  /// Ascending.
  const std::vector<TokenIndex>& likely() const { return likely_; }
  bool is_likely(TokenIndex point) const;

 private:
  PointSpacing spacing_;
  TokenIndex from_;
  int interval_ = kUnlimited;
  std::vector<TokenIndex> forks_;
  std::vector<TokenIndex> likely_;
  std::vector<TokenIndex> points_;  ///< Ascending, after `from_`. The multiples of `interval_` are not listed.
};

}  // namespace quire
