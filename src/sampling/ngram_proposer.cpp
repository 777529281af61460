#include "sampling/ngram_proposer.h"

#include <algorithm>

#include "spec/vision.h"

namespace quire {
namespace {

/// A search reads 4 bytes for each token, where attention reads thousands, so it needs no index. This limits it for
/// models whose attention does not grow.
constexpr int kFurthestSearch = 1 << 15;

/// For each grade of match: its shortest length, and the chance to assume before any draft has been scored.
constexpr std::array kGradeLengths{1, 2, 3, 5, 8, 16};
constexpr std::array kFirstChances{0.1F, 0.25F, 0.4F, 0.6F, 0.8F, 0.9F};

}  // namespace

NgramProposer::NgramProposer(int window) : window_(std::min(window, kFurthestSearch)) {}

int NgramProposer::grade_of(int length) {
  return static_cast<int>(std::ranges::upper_bound(kGradeLengths, length) - kGradeLengths.begin()) - 1;
}

float NgramProposer::chance_after(int length) const {
  const int grade = grade_of(length);
  return records_[grade].chance(kFirstChances[grade]);
}

void NgramProposer::score_last_draft(std::span<const TokenId> tokens) {
  for (; length_ > 0 && seen_ < std::ssize(tokens); ++seen_, ++source_) {
    const bool right = tokens[source_] == tokens[seen_];
    records_[grade_of(length_)].add(right);
    length_ = right ? std::min(length_ + 1, kLongestMatch) : 0;
  }
  seen_ = static_cast<int>(tokens.size());
}

/// Of equal matches, the one that is being followed stays; otherwise the latest wins.
void NgramProposer::search(std::span<const TokenId> tokens) {
  const int first = std::max(seen_ - window_, 0);
  for (int end = seen_ - 1; end > first && length_ < kLongestMatch; --end) {
    if (tokens[end - 1] != tokens.back()) [[likely]] {
      continue;
    }
    const int longest = std::min(end, kLongestMatch);
    int length = 1;
    while (length < longest && tokens[end - 1 - length] == tokens[seen_ - 1 - length]) ++length;
    if (length <= length_) continue;
    length_ = length;
    source_ = end;
  }
}

void NgramProposer::propose(std::span<const TokenId> tokens, int most, Draft& draft) {
  score_last_draft(tokens);
  search(tokens);
  draft.size = 0;
  float chance = 1;
  for (int at = 0; length_ > 0 && at < std::min(most, Draft::kMostTokens); ++at) {
    // A match that runs into the end repeats itself.
    const TokenId token = tokens[source_ + at % (seen_ - source_)];
    if (is_tile_name(token)) break;
    chance *= chance_after(length_ + at);
    draft.tokens[at] = token;
    draft.chances[at] = chance;
    ++draft.size;
  }
}

}  // namespace quire
