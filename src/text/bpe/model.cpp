#include "text/bpe/model.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <string>
#include <utility>

#include <fmt/core.h>

#include "base/interrupts.h"
#include "base/utf8.h"
#include "text/tokenizer.h"

namespace quire::bpe {
namespace {

constexpr char32_t kShortCharacters = 0x800;
constexpr std::size_t kMaxSeenWords = 1 << 15;
constexpr std::size_t kLongWord = 1024;

}  // namespace

Model::Model(Vocabulary vocabulary, Merges merges, ModelOptions options)
    : vocabulary_(std::move(vocabulary)), merges_(std::move(merges)), options_(options) {
  for (TokenId token = 0; token < vocabulary_.size(); ++token) {
    longest_token_ = std::max(longest_token_, vocabulary_.spelling(token).value_or("").size());
  }
  for (char32_t code_point = 0; code_point < kShortCharacters; ++code_point) {
    std::string character;
    utf8::append(character, code_point);
    short_characters_.push_back(vocabulary_.find(character));
  }
  for (std::size_t byte = 0; options.byte_fallback && byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] = vocabulary_.find(fmt::format("<0x{:02X}>", byte));
  }
}

WordEncoder::WordEncoder(const Model& model, const std::vector<bool>* forbidden, std::size_t text_bytes,
                         std::size_t most_tokens, std::vector<TokenId>& tokens)
    : model_(model),
      forbidden_(forbidden),
      most_tokens_(most_tokens),
      tokens_(tokens),
      merger_(model.merges_, forbidden),
      seen_(std::min(std::bit_ceil(text_bytes / 8), kMaxSeenWords)) {}

void WordEncoder::append(std::string_view word) {
  if (model_.options_.ignore_merges) {
    if (const std::optional<TokenId> token = permitted(model_.vocabulary_.find(word))) return append_token(*token);
  }
  if (model_.cutter_ || word.size() <= sizeof(Seen::text)) return append_part(word);

  // A SentencePiece-style "word" is the whole text. Cutting it where no merge reaches across changes no token, and
  // leaves parts that are quick to merge and that recur.
  std::size_t begin = 0;
  std::optional<char32_t> last;  // The character before, if it has a token.
  for (std::size_t at = 0; at < word.size();) {
    const utf8::Character character = utf8::first(word.substr(at));
    const bool known = token_of(word.substr(at, character.size), character.code_point).has_value();
    if (known && last && !model_.merges_.may_join(*last, character.code_point)) {
      append_part(word.substr(begin, at - begin));
      begin = at;
    }
    last = known ? std::optional(character.code_point) : std::nullopt;
    at += character.size;
  }
  append_part(word.substr(begin));
}

void WordEncoder::append_token(TokenId token) {
  check_count(tokens_.size() + 1);
  tokens_.push_back(token);
}

void WordEncoder::append_part(std::string_view part) {
  const std::size_t begin = tokens_.size();
  check_count(begin);
  Seen& seen = seen_[std::hash<std::string_view>()(part) & (seen_.size() - 1)];
  if (part == std::string_view(seen.text.data(), seen.text_size)) {
    for (std::size_t index = 0; index < seen.token_count; ++index) tokens_.push_back(tokens_[seen.first_token + index]);
    return;
  }
  if (model_.cutter_) {
    const PermittedTokens permitted{model_.vocabulary_, model_.longest_token_, forbidden_};
    std::visit([&](const auto& cutter) { cutter.append(part, permitted, tokens_); }, *model_.cutter_);
  } else {
    append_characters(part);
    merger_.merge_tail(tokens_, begin);
  }
  if (part.size() <= seen.text.size()) {
    std::ranges::copy(part, seen.text.begin());
    seen.text_size = part.size();
    seen.token_count = tokens_.size() - begin;
    seen.first_token = begin;
  }
}

void WordEncoder::append_characters(std::string_view part) {
  const ModelOptions& options = model_.options_;
  // As in the reference, an unknown token that is owed lets byte tokens overtake it.
  bool owes_unknown = false;
  const auto settle = [&] {
    if (std::exchange(owes_unknown, false)) tokens_.push_back(*options.unknown);
  };
  for (const std::size_t begin = tokens_.size(); !part.empty();) {
    // However they are merged, no token takes in more pieces than it has bytes.
    const std::size_t pieces = tokens_.size() - begin;
    if (pieces >= kLongWord) check_count(begin + pieces / model_.longest_token_);
    const utf8::Character character = utf8::first(part);
    const std::string_view bytes = part.substr(0, character.size);
    if (const std::optional<TokenId> token = token_of(bytes, character.code_point)) {
      settle();
      tokens_.push_back(*token);
    } else if (!append_bytes(bytes) && options.unknown) {
      if (!options.fuse_unknown) settle();
      owes_unknown = true;
    }
    part.remove_prefix(character.size);
  }
  settle();
}

bool WordEncoder::append_bytes(std::string_view character) {
  const auto byte_token = [&](unsigned char byte) { return model_.byte_tokens_[byte]; };
  if (!std::ranges::all_of(character, [&](char byte) { return byte_token(byte).has_value(); })) return false;
  for (const char byte : character) tokens_.push_back(*byte_token(byte));
  return true;
}

void WordEncoder::check_count(std::size_t at_least) const {
  check_interrupts();
  if (at_least > most_tokens_) throw TooManyTokens(at_least);
}

std::optional<TokenId> WordEncoder::token_of(std::string_view character, char32_t code_point) const {
  return permitted(code_point < kShortCharacters ? model_.short_characters_[code_point]
                                                 : model_.vocabulary_.find(character));
}

std::optional<TokenId> WordEncoder::permitted(std::optional<TokenId> token) const {
  return token && forbidden_ != nullptr && (*forbidden_)[*token] ? std::nullopt : token;
}

}  // namespace quire::bpe
