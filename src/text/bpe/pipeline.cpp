#include "text/bpe/pipeline.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace quire::bpe {
namespace {

constexpr std::size_t kMaxDecodedBytes = std::size_t{256} << 20;

void decode_every_token(Pipeline& pipeline) {
  const int size = std::max<int>(pipeline.model.vocabulary().size(), pipeline.is_special.size());
  pipeline.is_special.resize(size);
  for (TokenId token = 0; token < size; ++token) {
    const std::optional<std::string_view> spelling = pipeline.spelling(token);
    const Decoder::TokenText text = spelling ? pipeline.decoder.text_of(*spelling, false) : Decoder::TokenText{};
    pipeline.exists.push_back(spelling.has_value());
    pipeline.is_fallback_byte.push_back(text.is_fallback_byte);
    pipeline.bytes.push_back(text.bytes);
    if (pipeline.bytes.total_bytes() > kMaxDecodedBytes) {
      fail(ErrorKind::bad_file, "the decoder inflates the vocabulary");
    }
  }
}

}  // namespace

void Pipeline::complete(std::map<TokenId, AddedToken> added) {
  std::vector<AddedToken> before;
  std::vector<AddedToken> after;
  if (!added.empty()) is_special.resize(added.rbegin()->first + 1);
  for (auto& [id, token] : added) {
    TracedText spelling{token.content};
    if (token.normalized) normalizer.apply(spelling);
    added_spellings[id] = token.content = spelling.text;
    is_special[id] = token.special;
    (token.normalized ? after : before).push_back(std::move(token));
  }
  added_before_normalizing = AddedTokens(std::move(before));
  added_after_normalizing = AddedTokens(std::move(after));
  decode_every_token(*this);
}

}  // namespace quire::bpe
