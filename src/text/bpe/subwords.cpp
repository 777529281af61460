#include "text/bpe/subwords.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/interrupts.h"

namespace quire::bpe {
namespace {

/// How far SentencePiece puts an unknown character below the least likely token.
constexpr double kUnknownPenalty = 10;

bool starts_character(char byte) {
  return (byte & 0xC0) != 0x80;
}

bool is_boundary(std::string_view text, std::size_t at) {
  return at == text.size() || starts_character(text[at]);
}

}  // namespace

void WordPiece::append(std::string_view word, const PermittedTokens& permitted, std::vector<TokenId>& tokens) const {
  if (std::cmp_greater(std::ranges::count_if(word, starts_character), most_characters)) {
    return tokens.push_back(unknown);
  }
  const std::size_t before = tokens.size();
  std::string spelling;
  for (std::size_t marked = 0; !word.empty(); marked = continuation.size()) {
    spelling.assign(continuation, 0, marked).append(word.substr(0, permitted.longest));
    std::optional<TokenId> token;
    std::size_t size = spelling.size() - marked;
    for (; size > 0; --size) {
      if (is_boundary(word, size)) token = permitted.find(std::string_view(spelling).substr(0, marked + size));
      if (token) break;
    }
    if (!token) {
      tokens.resize(before);
      return tokens.push_back(unknown);
    }
    tokens.push_back(*token);
    word.remove_prefix(size);
  }
}

Unigram::Unigram(std::vector<double> scores, TokenId unknown)
    : scores_(std::move(scores)), unknown_(unknown), unknown_score_(std::ranges::min(scores_) - kUnknownPenalty) {}

void Unigram::append(std::string_view word, const PermittedTokens& permitted, std::vector<TokenId>& tokens) const {
  /// The best way to the end of some bytes, by its last token.
  struct Path {
    double score = 0;
    std::uint32_t size = 0;
    TokenId token = 0;
  };
  check_interrupts(word.size() * sizeof(Path));
  std::vector<Path> best(word.size() + 1);
  for (std::size_t start = 0; start < word.size(); ++start) {
    if (!starts_character(word[start])) continue;
    check_interrupts();
    const auto offer = [&](std::size_t size, TokenId token, double score) {
      Path& path = best[start + size];
      score += best[start].score;
      if (path.size == 0 || score > path.score) path = {score, static_cast<std::uint32_t>(size), token};
    };
    bool is_one_character = true;
    for (std::size_t size = 1; start + size <= word.size() && (is_one_character || size <= permitted.longest); ++size) {
      if (!is_boundary(word, start + size)) continue;
      const std::optional<TokenId> token = permitted.find(word.substr(start, size));
      if (token) offer(size, *token, scores_[*token]);
      if (std::exchange(is_one_character, false) && !token) offer(size, unknown_, unknown_score_);
    }
  }
  const auto before = std::ssize(tokens);
  for (std::size_t end = word.size(); end > 0; end -= best[end].size) {
    const bool is_fused = best[end].token == unknown_ && std::ssize(tokens) > before && tokens.back() == unknown_;
    if (!is_fused) tokens.push_back(best[end].token);
  }
  std::reverse(tokens.begin() + before, tokens.end());
}

}  // namespace quire::bpe
