#include "text/bpe/tiktoken_pipeline.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <utility>

#include "base/base64.h"
#include "base/files.h"
#include "base/strings.h"
#include "base/units.h"
#include "text/bpe/byte_alphabet.h"
#include "text/bpe/gguf_words.h"
#include "text/bpe/json_node.h"

namespace quire::bpe {
namespace {

constexpr int kKimiReservedTokens = 256;

/// What tekken.json means up to version 7, where it lists none.
constexpr auto kFirstTekkenSpecials = std::to_array<std::string_view>({"<unk>",
                                                                       "<s>",
                                                                       "</s>",
                                                                       "[INST]",
                                                                       "[/INST]",
                                                                       "[AVAILABLE_TOOLS]",
                                                                       "[/AVAILABLE_TOOLS]",
                                                                       "[TOOL_RESULTS]",
                                                                       "[/TOOL_RESULTS]",
                                                                       "[TOOL_CALLS]",
                                                                       "[IMG]",
                                                                       "<pad>",
                                                                       "[IMG_BREAK]",
                                                                       "[IMG_END]",
                                                                       "[PREFIX]",
                                                                       "[MIDDLE]",
                                                                       "[SUFFIX]",
                                                                       "[SYSTEM_PROMPT]",
                                                                       "[/SYSTEM_PROMPT]",
                                                                       "[TOOL_CONTENT]"});

void require_within_limit(std::string_view file) {
  if (file.size() <= kMaxTiktokenFileBytes) return;
  fail(ErrorKind::bad_file, "the file is larger than the limit of {}", format_size(kMaxTiktokenFileBytes));
}

/// Nothing unless `text` is a whole number below `limit`.
std::optional<TokenId> parse_id(std::string_view text, std::size_t limit) {
  std::size_t id = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), id);
  return error == std::errc() && end == text.end() && id < limit ? std::optional<TokenId>(id) : std::nullopt;
}

/// Collects tokens in the byte alphabet, so that they pass through the pipeline as any byte-level tokenizer's do.
class RankedTokens {
 public:
  void add(std::string_view base64, TokenId id) {
    const std::string bytes = from_base64(base64).value_or("");
    if (bytes.empty()) fail(ErrorKind::bad_file, "token {} is not written in base64", id);
    if (bytes.size() > kMaxTiktokenBytes) {
      fail(ErrorKind::bad_file, "token {} is longer than {} bytes", id, kMaxTiktokenBytes);
    }
    if (ids_.size() == kMaxTokens) fail(ErrorKind::bad_file, "there are more than {} tokens", kMaxTokens);
    std::string spelling;
    append_byte_spelling(spelling, bytes);
    spellings_.push_back(spelling);
    ids_.push_back(id);
  }

  /// All but the added tokens.
  Pipeline pipeline(std::string_view words) const {
    std::vector<Vocabulary::Entry> entries;
    entries.reserve(ids_.size());
    for (std::size_t at = 0; at < ids_.size(); ++at) entries.push_back({spellings_[at], ids_[at]});
    Vocabulary vocabulary(entries);
    require_every_byte(vocabulary);
    Merges merges = Merges::by_id(vocabulary, kMaxTokens);
    return {.pre_tokenizer = {{PreTokenizer::Split{Pattern::regex(words)}, PreTokenizer::SpellBytes{}}},
            .model = Model(std::move(vocabulary), std::move(merges), {.ignore_merges = true}),
            .decoder = {.byte_level = true}};
  }

 private:
  static void require_every_byte(const Vocabulary& vocabulary) {
    for (int byte = 0; byte <= UCHAR_MAX; ++byte) {
      std::string spelling;
      append_byte_spelling(spelling, std::string(1, static_cast<char>(byte)));
      if (!vocabulary.find(spelling)) fail(ErrorKind::bad_file, "the byte 0x{:02X} has no token", byte);
    }
  }

  StringList spellings_;
  std::vector<TokenId> ids_;
};

RankedTokens read_rank_lines(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r";
  const auto take_word = [&](std::string_view& line) {
    line.remove_prefix(std::min(line.find_first_not_of(kBlanks), line.size()));
    const std::string_view word = line.substr(0, line.find_first_of(kBlanks));
    line.remove_prefix(word.size());
    return word;
  };
  RankedTokens tokens;
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = take_line(text);
    const std::string_view token = take_word(line);
    if (token.empty()) continue;
    const std::optional<TokenId> rank = parse_id(take_word(line), kMaxTokens);
    if (!rank || !take_word(line).empty()) {
      fail(ErrorKind::bad_file, "line {} is not a token in base64 and a rank below {}", number, kMaxTokens);
    }
    tokens.add(token, *rank);
  }
  return tokens;
}

void complete_with(std::map<TokenId, AddedToken> added, Pipeline& pipeline) {
  for (const auto& [id, token] : added) {
    if (token.content.size() > kMaxTokenBytes) {
      fail(ErrorKind::bad_file, "token {} is longer than {} bytes", id, kMaxTokenBytes);
    }
    pipeline.added_ids[token.content] = id;
  }
  pipeline.complete(std::move(added));
}

/// The ids after the last rank are reserved, and the config gives some of them names.
std::map<TokenId, AddedToken> read_kimi_tokens(const Config& config, TokenId first) {
  std::map<TokenId, AddedToken> added;
  for (TokenId id = first; id < first + kKimiReservedTokens; ++id) {
    added[id] = {.content = fmt::format("<|reserved_token_{}|>", id), .id = id, .special = true};
  }
  const std::optional<Config> named = config.section("added_tokens_decoder");
  for (const std::string& key : named ? named->keys() : std::vector<std::string>()) {
    const std::optional<TokenId> id = parse_id(key, first + kMaxAddedTokens);
    const std::optional<Config> token = named->section(key);
    if (!id || *id < first || !token) named->reject(key, fmt::format("must describe a token from id {} on", first));
    added[*id] = {.content = token->get<std::string>("content"), .id = *id, .special = token->get("special", false)};
  }
  return added;
}

std::map<TokenId, AddedToken> read_tekken_tokens(const JsonNode& file, TokenId count) {
  std::vector<std::string_view> names(kFirstTekkenSpecials.begin(), kFirstTekkenSpecials.end());
  if (const std::optional<JsonNode> listed = file.find("special_tokens")) {
    names.clear();
    for (const JsonNode& token : listed->elements(count)) names.push_back(token["token_str"].string());
  }
  std::map<TokenId, AddedToken> added;
  for (TokenId id = 0; id < count; ++id) {
    std::string content = id < std::ssize(names) ? std::string(names[id]) : fmt::format("<SPECIAL_{}>", id);
    added[id] = {.content = std::move(content), .id = id, .special = true};
  }
  return added;
}

}  // namespace

Pipeline parse_tiktoken_pipeline(std::string_view ranks, const Config& config) {
  require_within_limit(ranks);
  // The rule for cutting words is in the class's Python code, and in no file of data.
  constexpr std::string_view kKimiClass = "TikTokenTokenizer";
  if (const std::string name = config.get("tokenizer_class", std::string(kKimiClass)); name != kKimiClass) {
    config.reject("tokenizer_class",
                  fmt::format("is '{}', but only Kimi's {} is supported; choose a release that has a tokenizer.json",
                              name, kKimiClass));
  }
  Pipeline pipeline = read_rank_lines(without_bom(ranks, "the file")).pipeline(kimi_words());
  complete_with(read_kimi_tokens(config, pipeline.model.vocabulary().size()), pipeline);
  return pipeline;
}

Pipeline parse_tekken_pipeline(std::string_view json) {
  require_within_limit(json);
  simdjson::dom::parser parser;
  const JsonNode file = JsonNode::parse(parser, json);
  const JsonNode config = file["config"];
  const std::uint64_t specials = config["default_num_special_tokens"].count();
  const std::uint64_t size = config["default_vocab_size"].count();
  if (specials > kMaxAddedTokens || size > kMaxTokens || specials > size) {
    config.reject(fmt::format("asks for {} tokens, of which {} are special, but the limits are {} and {}", size,
                              specials, kMaxTokens, kMaxAddedTokens));
  }

  // The file lists more tokens than the model has.
  RankedTokens tokens;
  auto id = static_cast<TokenId>(specials);
  for (const simdjson::dom::element entry : file["vocab"].array()) {
    if (std::cmp_equal(id, size)) break;
    tokens.add(JsonNode(entry, "vocab[]")["token_bytes"].string(), id++);
  }
  if (std::cmp_less(id, size)) file["vocab"].reject(fmt::format("has fewer than {} tokens", size - specials));

  Pipeline pipeline = tokens.pipeline(config["pattern"].string());
  complete_with(read_tekken_tokens(file, static_cast<TokenId>(specials)), pipeline);
  if (const auto bos = pipeline.added_ids.find("<s>"); bos != pipeline.added_ids.end())
    pipeline.frame.before = {bos->second};
  return pipeline;
}

}  // namespace quire::bpe
