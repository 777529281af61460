#include "text/bpe/gguf_encoder_pipeline.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "formats/gguf/tokens.h"
#include "text/bpe/bert_steps.h"

namespace quire::bpe {
namespace {

/// The converter puts it before each of WordPiece's tokens that starts a word, and takes the `##` off the others.
constexpr std::string_view kWordMark = "▁";

class EncoderPipelineReader {
 public:
  EncoderPipelineReader(const gguf::Metadata& metadata, bool is_word_piece)
      : metadata_(metadata), is_word_piece_(is_word_piece), tokens_(gguf::read_tokens(metadata)) {}

  Pipeline read() && {
    is_word_piece_ ? read_word_piece() : read_unigram();
    std::map<TokenId, AddedToken> added;
    for (TokenId id = 0; id < std::ssize(tokens_) && added.size() < kMaxAddedTokens; ++id) {
      if (is_marker(tokens_[id])) added[id] = {.content = std::string(tokens_[id].spelling), .id = id, .special = true};
    }
    pipeline_.complete(std::move(added));

    const TokenId last = require_role({"seperator", "eos"}, is_word_piece_ ? "[SEP]" : "</s>");  // As spelt.
    pipeline_.frame = {.before = {require_role({"cls", "bos"}, is_word_piece_ ? "[CLS]" : "<s>")}, .after = {last}};
    pipeline_.pair_frame = pipeline_.frame;
    pipeline_.pair_frame->between.assign(is_word_piece_ ? 1 : 2, last);
    pipeline_.pair_frame->marks_second = is_word_piece_;
    return std::move(pipeline_);
  }

 private:
  static bool is_marker(const gguf::Token& token) {
    return token.kind == gguf::TokenKind::control || token.kind == gguf::TokenKind::unknown;
  }

  /// The converter names only the roles that the tokenizer's config did.
  TokenId require_role(std::initializer_list<std::string_view> names, std::string_view usual_spelling) const {
    for (const std::string_view name : names) {
      if (const std::optional<TokenId> token = gguf::find_role(metadata_, name, tokens_.size())) return *token;
    }
    const auto usual = std::ranges::find(tokens_, usual_spelling, &gguf::Token::spelling);
    if (usual != tokens_.end()) return static_cast<TokenId>(usual - tokens_.begin());
    metadata_.reject(fmt::format("tokenizer.ggml.{}_token_id", *names.begin()), "is missing");
  }

  std::string own_spelling(const gguf::Token& token) const {
    if (!is_word_piece_ || is_marker(token)) return std::string(token.spelling);
    return token.spelling.starts_with(kWordMark) ? std::string(token.spelling.substr(kWordMark.size()))
                                                 : fmt::format("##{}", token.spelling);
  }

  /// Respelling can make two tokens alike. Then the first counts.
  Vocabulary read_vocabulary() const {
    std::set<std::string> spellings;
    std::vector<Vocabulary::Entry> entries;
    for (TokenId id = 0; id < std::ssize(tokens_); ++id) {
      if (tokens_[id].spelling.size() > kMaxTokenBytes) {
        metadata_.reject("tokenizer.ggml.tokens", fmt::format("has a token longer than {} bytes", kMaxTokenBytes));
      }
      if (tokens_[id].kind == gguf::TokenKind::unused) continue;
      const auto [spelling, is_new] = spellings.insert(own_spelling(tokens_[id]));
      if (is_new) entries.push_back({*spelling, id});
    }
    return Vocabulary(entries);
  }

  void read_word_piece() {
    const bool lowers = metadata_.get("tokenizer.ggml.normalizer.lowercase", true);
    normalize_as_bert(
        {.strips_accents = metadata_.get("tokenizer.ggml.normalizer.strip_accents", lowers), .lowers = lowers},
        pipeline_.normalizer);
    split_at_white_space(pipeline_.pre_tokenizer);
    split_at_punctuation(PreTokenizer::Split::Behavior::isolated, pipeline_.pre_tokenizer);
    const WordPiece pieces{require_role({"unknown"}, "[UNK]")};
    decode_word_pieces(pieces.continuation, /*tidies=*/true, pipeline_.decoder);
    pipeline_.model = Model(read_vocabulary(), pieces);
  }

  void read_unigram() {
    constexpr std::string_view kMapKey = "tokenizer.ggml.precompiled_charsmap";
    if (const auto table = metadata_.find<std::vector<int>>(kMapKey)) {
      try {
        pipeline_.normalizer.steps.emplace_back(CharacterMap(std::string(table->begin(), table->end())));
      } catch (const Error& error) {
        metadata_.reject(kMapKey, fmt::format("cannot be used: {}", error.what()));
      }
    }
    split_at_white_space(pipeline_.pre_tokenizer);
    pipeline_.pre_tokenizer.steps.emplace_back(PreTokenizer::MarkSpaces{std::string(kWordMark)});
    pipeline_.decoder.rewrites.emplace_back(
        Decoder::Replace{Pattern::string(kWordMark), " ", /*removes_in_first_token=*/true});

    constexpr std::string_view kScoresKey = "tokenizer.ggml.scores";
    auto scores = metadata_.get<std::vector<double>>(kScoresKey);
    if (scores.size() != tokens_.size()) {
      metadata_.reject(kScoresKey, fmt::format("has {} entries for {} tokens", scores.size(), tokens_.size()));
    }
    // Padding has a very low score, which must not set that of unknown characters.
    for (std::size_t id = 0; id < scores.size(); ++id) {
      if (tokens_[id].kind == gguf::TokenKind::unused) scores[id] = 0;
    }
    const TokenId unknown = require_role({"unknown"}, "<unk>");
    pipeline_.model = Model(read_vocabulary(), Unigram(std::move(scores), unknown));
  }

  const gguf::Metadata& metadata_;
  bool is_word_piece_;
  std::vector<gguf::Token> tokens_;
  Pipeline pipeline_;
};

}  // namespace

Pipeline read_gguf_encoder_pipeline(const gguf::Metadata& metadata, bool is_word_piece) {
  return EncoderPipelineReader(metadata, is_word_piece).read();
}

}  // namespace quire::bpe
