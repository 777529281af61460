#include "text/bpe/gguf_pipeline.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "base/error.h"
#include "formats/gguf/tokens.h"
#include "text/bpe/gguf_encoder_pipeline.h"
#include "text/bpe/gguf_words.h"

namespace quire::bpe {
namespace {

using gguf::Metadata;
using gguf::Token;
using gguf::TokenKind;

constexpr std::string_view kTokensKey = "tokenizer.ggml.tokens";
constexpr const char* kSpaceMark = "▁";

/// Longer tokens are never formed by merging. Trying each cut of a token takes time quadratic in its length.
constexpr std::size_t kMaxScoredBytes = 256;

/// Gemma 4's converter demotes these special tokens, for the sake of another program's parser.
constexpr auto kDemoted = std::to_array<std::string_view>(
    {"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", "<|\"|>"});

bool is_added(const Token& token) {
  return token.kind == TokenKind::control || token.kind == TokenKind::user_defined || token.kind == TokenKind::unknown;
}

/// Gives the file and key to errors that know neither.
auto under_key(const Metadata& metadata, std::string_view key, const auto& build) {
  try {
    return build();
  } catch (const Error& error) {
    metadata.reject(key, fmt::format("cannot be used: {}", error.what()));
  }
}

Vocabulary read_vocabulary(const Metadata& metadata, const std::vector<Token>& tokens) {
  std::vector<Vocabulary::Entry> entries;
  for (TokenId id = 0; id < std::ssize(tokens); ++id) {
    if (tokens[id].spelling.size() > kMaxTokenBytes) {
      metadata.reject(kTokensKey, fmt::format("has a token longer than {} bytes", kMaxTokenBytes));
    }
    if (tokens[id].kind != TokenKind::unused) entries.push_back({tokens[id].spelling, id});
  }
  return under_key(metadata, kTokensKey, [&] { return Vocabulary(entries); });
}

/// The converter respells some added tokens, and leaves the merges that name them. Those can never apply.
Merges read_listed_merges(const Metadata& metadata, const Vocabulary& vocabulary, const std::vector<Token>& tokens) {
  constexpr std::string_view kKey = "tokenizer.ggml.merges";
  const auto listed = metadata.get<std::vector<std::string_view>>(kKey);
  const bool respelt = std::ranges::any_of(tokens, [](const Token& token) {
    return is_added(token) && token.spelling.find_first_of(" \n\t") != std::string_view::npos;
  });
  Merges merges(listed.size());
  for (const std::string_view pair : listed) {
    const std::size_t space = pair.find(' ', 1);
    if (space == std::string_view::npos) {
      metadata.reject(kKey, fmt::format("holds '{}', which is not a pair of tokens", gguf::shown(pair)));
    }
    try {
      merges.add(vocabulary, pair.substr(0, space), pair.substr(space + 1));
    } catch (const Error&) {
      if (!respelt) {
        metadata.reject(kKey, fmt::format("holds '{}', whose tokens are not all listed", gguf::shown(pair)));
      }
    }
  }
  return merges;
}

/// SentencePiece joins any two pieces that spell a token, those with the highest score first. Equal scores are ranked
/// as `transformers` ranks them when it writes a tokenizer.json.
Merges derive_merges(const Metadata& metadata, const Vocabulary& vocabulary, const std::vector<Token>& tokens) {
  constexpr std::string_view kKey = "tokenizer.ggml.scores";
  const auto scores = metadata.get(kKey, std::vector<double>(tokens.size()));
  if (scores.size() != tokens.size()) {
    metadata.reject(kKey, fmt::format("has {} entries for {} tokens", scores.size(), tokens.size()));
  }
  // A file made without SentencePiece's own model has one score throughout. Its ids are in the order of the scores.
  const bool ranks_by_id = std::ranges::adjacent_find(scores, std::not_equal_to()) == scores.end();
  struct Cut {
    double score;
    TokenId token;
    int place;
  };
  std::vector<Cut> cuts;
  for (TokenId id = 0; id < std::ssize(tokens); ++id) {
    const auto [spelling, kind] = tokens[id];
    if (kind != TokenKind::normal || spelling.size() > kMaxScoredBytes) continue;
    for (int place = 1; place < std::ssize(spelling); ++place) {
      if (!vocabulary.find(spelling.substr(0, place)) || !vocabulary.find(spelling.substr(place))) continue;
      cuts.push_back({ranks_by_id ? -id : scores[id], id, place});
    }
    if (cuts.size() > kMaxTokens) metadata.reject(kTokensKey, fmt::format("gives more than {} merges", kMaxTokens));
  }
  std::ranges::sort(cuts, std::greater(), [&](const Cut& cut) {
    return std::tuple(cut.score, cut.place, tokens[cut.token].spelling.size(), -cut.token);
  });
  Merges merges(cuts.size());
  for (const Cut& cut : cuts) {
    const std::string_view spelling = tokens[cut.token].spelling;
    merges.add(vocabulary, spelling.substr(0, cut.place), spelling.substr(cut.place));
  }
  return merges;
}

/// A mark stands for each space, and may also open the text. Returns whether it does.
bool mark_spaces(const Metadata& metadata, bool usually_opens, Pipeline& pipeline) {
  using Prepend = PreTokenizer::MarkSpaces::Prepend;
  const auto scheme = metadata.get<std::string_view>("tokenizer.ggml.metaspace.prepend_scheme", "");
  const bool opens = metadata.get("tokenizer.ggml.add_space_prefix", usually_opens) && scheme != "never";
  if (opens && scheme.empty()) pipeline.normalizer.steps.emplace_back(Normalizer::Prepend{kSpaceMark});
  if (opens && !scheme.empty()) {
    pipeline.pre_tokenizer.steps.emplace_back(
        PreTokenizer::MarkSpaces{kSpaceMark, scheme == "first" ? Prepend::first : Prepend::always});
  } else {
    pipeline.normalizer.steps.emplace_back(Normalizer::Replace{Pattern::string(" "), kSpaceMark});
  }
  pipeline.decoder.rewrites.emplace_back(Decoder::Replace{Pattern::string(kSpaceMark), " "});
  pipeline.decoder.byte_fallback = true;
  if (opens) pipeline.decoder.text_strip = {" ", 1};
  return opens;
}

/// Phi's added tokens swallow the white space beside them. A file does not say so, but they are known by their company.
void restore_stripping(const Metadata& metadata, const Vocabulary& vocabulary, std::map<TokenId, AddedToken>& added) {
  constexpr auto kKeepSpace = std::to_array<std::string_view>({"<unk>", "<s>", "<|endoftext|>", "<|endofprompt|>"});
  const auto has = [&](std::string_view spelling) { return vocabulary.find(spelling).has_value(); };
  const bool is_phi_4 = has("<|im_sep|>") && has("<|dummy_1|>");
  // Phi-4-mini's are as Phi-3's.
  const bool is_phi_3 = has("<|end|>") && has("<|assistant|>") &&
                        (has("<|placeholder1|>") || metadata.find<std::string_view>("general.architecture") == "phi3");
  for (auto& [id, token] : added) {
    token.strip_left = is_phi_4;
    token.strip_right = is_phi_4 || (is_phi_3 && std::ranges::count(kKeepSpace, token.content) == 0);
  }
}

/// The converter writes an added token's marks as spaces. With `respell`, such a token matches either.
void add_tokens(const Metadata& metadata, const std::vector<Token>& tokens, bool respell, Pipeline& pipeline) {
  std::map<TokenId, AddedToken> added;
  for (TokenId id = 0; id < std::ssize(tokens); ++id) {
    if (!is_added(tokens[id])) continue;
    const auto [spelling, kind] = tokens[id];
    const bool special = kind != TokenKind::user_defined || std::ranges::count(kDemoted, spelling) > 0;
    const bool normalized = respell && !special && spelling.find(' ') != std::string_view::npos;
    added[id] = {.content = std::string(spelling), .id = id, .special = special, .normalized = normalized};
    if (added.size() > kMaxAddedTokens) {
      metadata.reject(kTokensKey, fmt::format("has more than {} added tokens", kMaxAddedTokens));
    }
  }
  restore_stripping(metadata, pipeline.model.vocabulary(), added);
  under_key(metadata, kTokensKey, [&] { pipeline.complete(std::move(added)); });
}

std::vector<TokenId> role_if(const Metadata& metadata, bool wanted, std::string_view role, const Pipeline& pipeline) {
  const std::optional<TokenId> token = gguf::find_role(metadata, role, pipeline.exists.size());
  return wanted && token ? std::vector{*token} : std::vector<TokenId>();
}

}  // namespace

Pipeline read_gguf_pipeline(const Metadata& metadata) {
  constexpr std::string_view kKindKey = "tokenizer.ggml.model";
  const auto kind = metadata.get<std::string_view>(kKindKey);
  if (kind == "bert" || kind == "t5") return read_gguf_encoder_pipeline(metadata, kind == "bert");
  if (kind != "gpt2" && kind != "llama" && kind != "gemma4") {
    metadata.reject(kKindKey, fmt::format("is '{}', but the supported tokenizers are gpt2, llama, gemma4, bert and t5",
                                          gguf::shown(kind)));
  }
  const bool is_scored = kind == "llama";
  const bool is_gemma = kind == "gemma4" || metadata.get<std::string_view>("tokenizer.ggml.pre", "") == "gemma4";
  const bool spells_bytes = !is_scored && !is_gemma;
  WordRules rules = spells_bytes ? read_word_rules(metadata) : WordRules{.adds_bos = true};

  Pipeline pipeline{.pre_tokenizer = std::move(rules.pre_tokenizer), .decoder = {.byte_level = spells_bytes}};
  if (metadata.get("tokenizer.ggml.normalizer.nfc", rules.composes)) {
    pipeline.normalizer.steps.emplace_back(NormalForm{.compose = true});
  }
  if (metadata.get("tokenizer.ggml.normalizer.lowercase", false)) {
    pipeline.normalizer.steps.emplace_back(Normalizer::Lowercase{});
  }
  const bool only_replaces_spaces = !spells_bytes && !mark_spaces(metadata, is_scored, pipeline);

  const std::vector<Token> tokens = gguf::read_tokens(metadata);
  Vocabulary vocabulary = read_vocabulary(metadata, tokens);
  const auto merges_by_id = [&] { return Merges::by_id(vocabulary, kMaxTokens); };
  Merges merges = is_scored           ? derive_merges(metadata, vocabulary, tokens)
                  : rules.ranks_by_id ? under_key(metadata, kTokensKey, merges_by_id)
                                      : read_listed_merges(metadata, vocabulary, tokens);
  const ModelOptions options{
      .unknown = spells_bytes ? std::nullopt : gguf::find_role(metadata, "unknown", vocabulary.size()),
      .fuse_unknown = !spells_bytes,
      .byte_fallback = !spells_bytes,
      .ignore_merges = rules.ignore_merges};
  pipeline.model = Model(std::move(vocabulary), std::move(merges), options);
  add_tokens(metadata, tokens, only_replaces_spaces, pipeline);

  // Gemma needs its BOS, which the first conversions of Gemma 4 denied.
  const bool adds_bos = is_gemma || metadata.get("tokenizer.ggml.add_bos_token", rules.adds_bos);
  pipeline.frame.before = role_if(metadata, adds_bos, "bos", pipeline);
  pipeline.frame.after = role_if(metadata, metadata.get("tokenizer.ggml.add_eos_token", false), "eos", pipeline);
  return pipeline;
}

}  // namespace quire::bpe
