#include "text/bpe/merges.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/interrupts.h"
#include "base/utf8.h"
#include "text/bpe/unicode.h"

namespace quire::bpe {
namespace {

constexpr std::size_t kBlockSize = 16;

/// Trying each cut of a token takes time quadratic in its length.
constexpr std::size_t kMaxCutBytes = 2048;

/// Stands where a token was until it joined the one before it.
constexpr TokenId kGap = -1;

}  // namespace

Merges::Merges(std::size_t capacity) : ranks_(capacity), seams_(std::size_t{1} << kSeamBits) {
  by_rank_.reserve(capacity);
}

Merges Merges::by_id(const Vocabulary& vocabulary, std::size_t most) {
  std::vector<std::pair<TokenId, std::size_t>> cuts;
  for (TokenId token = 0; token < vocabulary.size(); ++token) {
    const std::string_view spelling = vocabulary.spelling(token).value_or("");
    if (spelling.size() > kMaxCutBytes) continue;
    for (std::size_t place = 1; place < spelling.size(); ++place) {
      if (vocabulary.find(spelling.substr(0, place)) && vocabulary.find(spelling.substr(place))) {
        cuts.emplace_back(token, place);
      }
    }
    if (cuts.size() > most) fail(ErrorKind::bad_file, "the tokens give more than {} merges", most);
  }

  Merges merges(cuts.size());
  for (std::size_t at = 0; at < cuts.size(); ++at) {
    const auto [token, place] = cuts[at];
    const std::string_view spelling = *vocabulary.spelling(token);
    merges.add(vocabulary, spelling.substr(0, place), spelling.substr(place));
    // Of two ways to form one token, the leftmost in the word goes first.
    if (at > 0 && cuts[at - 1].first == token) merges.by_rank_[at].rank = merges.by_rank_[at - 1].rank;
  }
  return merges;
}

void Merges::add(const Vocabulary& vocabulary, std::string_view left, std::string_view right) {
  const auto id_of = [&](std::string_view spelling) {
    const std::optional<TokenId> id = vocabulary.find(spelling);
    if (!id) {
      fail(ErrorKind::bad_file, "the merge '{} {}' needs '{}', which the vocabulary lacks", left, right, spelling);
    }
    return *id;
  };
  const Merge merge{id_of(left), id_of(right), id_of(std::string(left).append(right)),
                    static_cast<Rank>(by_rank_.size())};
  ranks_[slot_of(merge.left, merge.right)] = static_cast<std::int32_t>(by_rank_.size());
  by_rank_.push_back(merge);
  if (left.empty() || right.empty()) return;
  seams_[seam_bit(utf8::first(last_character(left)).code_point, utf8::first(right).code_point)] = true;
}

void Merger::merge_tail(std::vector<TokenId>& tokens, std::size_t begin) {
  const std::span<TokenId> word = std::span(tokens).subspan(begin);
  if (word.size() < 2) return;
  const std::size_t blocks = divide_up(word.size(), kBlockSize);
  check_interrupts(word.size() * sizeof(Merges::Rank));
  ranks_.assign(word.size(), Merges::kNever);
  best_.assign(2 * blocks, std::numeric_limits<std::uint64_t>::max());
  for (std::size_t at = 0; at + 1 < word.size(); ++at) ranks_[at] = rank_of(word[at], word[at + 1]);
  for (std::size_t block = 0; block < blocks; ++block) refresh_block(block);

  // The gaps after a token are fewer than its characters, so walking over them is as cheap as keeping links.
  const auto next = [&](std::size_t at) {
    ++at;
    while (at < word.size() && word[at] == kGap) ++at;
    return at;
  };
  const auto previous = [&](std::size_t at) {
    if (at > 0) --at;
    while (word[at] == kGap) --at;
    return at;
  };
  while (best_[1] >> 32 != Merges::kNever) {
    if (blocks > 1) check_interrupts();
    const std::size_t left = static_cast<std::uint32_t>(best_[1]);
    const std::size_t right = next(left);
    const std::size_t before = previous(left);
    const std::size_t after = next(right);
    word[left] = merges_.result(ranks_[left]);
    word[right] = kGap;
    ranks_[right] = Merges::kNever;
    ranks_[left] = after < word.size() ? rank_of(word[left], word[after]) : Merges::kNever;
    if (before < left) ranks_[before] = rank_of(word[before], word[left]);

    refresh_block(left / kBlockSize);
    if (before / kBlockSize != left / kBlockSize) refresh_block(before / kBlockSize);
    if (right / kBlockSize != left / kBlockSize) refresh_block(right / kBlockSize);
  }
  tokens.erase(std::remove(tokens.begin() + begin, tokens.end(), kGap), tokens.end());
}

Merges::Rank Merger::rank_of(TokenId left, TokenId right) const {
  const Merges::Rank rank = merges_.rank(left, right);
  const bool forbidden = rank != Merges::kNever && forbidden_ != nullptr && (*forbidden_)[merges_.result(rank)];
  return forbidden ? Merges::kNever : rank;
}

void Merger::refresh_block(std::size_t block) {
  std::uint64_t best = std::numeric_limits<std::uint64_t>::max();
  const std::size_t end = std::min((block + 1) * kBlockSize, ranks_.size());
  for (std::size_t at = block * kBlockSize; at < end; ++at) best = std::min(best, std::uint64_t{ranks_[at]} << 32 | at);
  for (std::size_t node = best_.size() / 2 + block; node > 0 && best_[node] != best; node /= 2) {
    best_[node] = best;
    best = std::min(best, best_[node ^ 1]);
  }
}

}  // namespace quire::bpe
