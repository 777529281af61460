#include "cache/resume_points.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace quire {
namespace {

constexpr int kShortestInterval = 256;
constexpr int kLongestInterval = 8192;

/// Points at intervals add half to what the tokens themselves take. Those at messages may be this much closer.
constexpr int kIntervalInWeights = 2;
constexpr int kMessagesInInterval = 16;

}  // namespace

PointSpacing PointSpacing::of(const KvLayout& layout) {
  std::size_t point_blocks = layout.state_blocks;
  std::size_t lasting_blocks = 0;
  for (const KvGroup& group : layout.groups) {
    if (group.attention_span == AttentionSpan{}) {
      lasting_blocks += group.blocks_per_page;
    } else {
      point_blocks +=
          static_cast<std::size_t>(group.attention_span.peak_pages(kLongestInterval)) * group.blocks_per_page;
    }
  }
  // A point weighs as much as this many pages of the layers that keep every token.
  const std::size_t weight = lasting_blocks > 0 ? divide_up(point_blocks, lasting_blocks) : kLongestInterval;
  const int interval = static_cast<int>(
      std::clamp<std::size_t>(kIntervalInWeights * weight * kPageTokens, kShortestInterval, kLongestInterval));
  return {.messages = std::max(interval / kMessagesInInterval, kLeast), .interval = interval};
}

void ResumePoints::plan(const ChatOffsets& chat, std::span<const TileSpan> tiles, int prompt_length, TokenIndex from) {
  from_ = from;
  interval_ = spacing_.interval;

  // A repeat of the prompt needs the logits of its last token, so it resumes before that.
  const TokenIndex last_token(prompt_length - 1);
  likely_.assign(1, std::min(chat.generation_prompt.value_or(last_token), last_token));
  if (!chat.messages.empty()) likely_.push_back(chat.messages.front());
  if (!tiles.empty()) likely_.push_back(std::min(tiles.back().tokens.end, last_token));

  // Each candidate has the least distance from the point before it at which it is worth having.
  std::vector<std::pair<TokenIndex, int>> candidates;
  candidates.reserve(likely_.size() + forks_.size() + chat.messages.size());
  for (const TokenIndex point : likely_) candidates.emplace_back(point, 1);
  for (std::size_t next = 1; next < tiles.size(); ++next) {
    if (tiles[next].index == 0) candidates.emplace_back(tiles[next - 1].tokens.end, 1);  // An image ends here.
  }
  for (const TokenIndex point : forks_) candidates.emplace_back(point, PointSpacing::kLeast);
  for (const TokenIndex point : chat.messages) {
    candidates.emplace_back(point, point == chat.messages.back() ? PointSpacing::kLeast : spacing_.messages);
  }
  std::ranges::sort(candidates);
  points_.clear();
  for (const auto& [point, least] : candidates) {
    if (point - (points_.empty() ? from : points_.back()) >= least) points_.push_back(point);
  }

  // The point that serves a fork may lie a little before it.
  for (const TokenIndex fork : forks_) {
    const auto next = std::ranges::upper_bound(points_, fork);
    if (next != points_.begin()) likely_.push_back(*std::prev(next));
  }
  std::ranges::sort(likely_);
}

void ResumePoints::add_fork(TokenIndex point) {
  if (std::ranges::count(forks_, point) == 0) forks_.push_back(point);
}

TokenIndex ResumePoints::after(TokenIndex index) const {
  const std::int64_t multiple = (std::int64_t{index.value()} / interval_ + 1) * interval_;
  const TokenIndex regular(static_cast<int>(std::min<std::int64_t>(multiple, kUnlimited)));
  const auto listed = std::ranges::upper_bound(points_, index);
  return listed == points_.end() ? regular : std::min(*listed, regular);
}

bool ResumePoints::is_likely(TokenIndex point) const {
  return std::ranges::binary_search(likely_, point);
}

}  // namespace quire
