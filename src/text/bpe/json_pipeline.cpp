#include "text/bpe/json_pipeline.h"

#include <algorithm>

#include "base/base64.h"
#include "base/units.h"
#include "text/bpe/bert_steps.h"
#include "text/bpe/json_node.h"
#include "text/bpe/unicode_tables.h"

namespace quire::bpe {
namespace {

constexpr std::size_t kMaxFileBytes = std::size_t{256} << 20;
constexpr std::size_t kMaxSteps = 64;

using Split = PreTokenizer::Split;
using MarkSpaces = PreTokenizer::MarkSpaces;

[[noreturn]] void reject_value(const JsonNode& node) {
  node.reject(fmt::format("is '{}', which is not supported", node.string()));
}

/// The enumerator whose place in `names` holds the node's string.
template <typename Enum>
Enum read_choice(const JsonNode& node, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, node.string());
  if (found == names.end()) reject_value(node);
  return static_cast<Enum>(found - names.begin());
}

/// The steps of a section, with every Sequence opened. `list` is what a Sequence calls its steps.
std::vector<JsonNode> steps_of(const std::optional<JsonNode>& section, std::string_view list) {
  if (!section) return {};
  if ((*section)["type"].string() != "Sequence") return {*section};
  std::vector<JsonNode> steps;
  for (const JsonNode& inner : (*section)[list].elements(kMaxSteps)) {
    std::ranges::move(steps_of(inner, list), std::back_inserter(steps));
    if (steps.size() > kMaxSteps) section->reject(fmt::format("has more than {} steps", kMaxSteps));
  }
  return steps;
}

std::string read_character(const JsonNode& node) {
  if (node.string().empty() || node.string() != first_character(node.string())) node.reject("must be one character");
  return std::string(node.string());
}

Pattern read_pattern(const JsonNode& step) {
  const std::optional<JsonNode> regex = step["pattern"].find("Regex");
  return regex ? Pattern::regex(regex->string()) : Pattern::string(step["pattern"]["String"].string());
}

Normalizer read_normalizer(const JsonNode& file) {
  Normalizer normalizer;
  auto& steps = normalizer.steps;
  for (const JsonNode& step : steps_of(file.find("normalizer"), "normalizers")) {
    const std::string_view type = step["type"].string();
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      steps.emplace_back(NormalForm{.compose = type.ends_with('C'), .compatibility = type.starts_with("NFK")});
    } else if (type == "Lowercase") {
      steps.emplace_back(Normalizer::Lowercase{});
    } else if (type == "Strip") {
      steps.emplace_back(Normalizer::Strip{step.flag("strip_left"), step.flag("strip_right")});
    } else if (type == "Prepend") {
      steps.emplace_back(Normalizer::Prepend{std::string(step["prepend"].string())});
    } else if (type == "Replace") {
      steps.emplace_back(Normalizer::Replace{read_pattern(step), std::string(step["content"].string())});
    } else if (type == "StripAccents") {
      steps.emplace_back(Normalizer::Replace{Pattern::regex(R"(\p{M})"), ""});
    } else if (type == "BertNormalizer") {
      const bool lowers = step.flag("lowercase", true);
      normalize_as_bert({step.flag("clean_text", true), step.flag("handle_chinese_chars", true),
                         step.flag("strip_accents", lowers), lowers},
                        normalizer);
    } else if (type == "Precompiled") {
      steps.emplace_back(CharacterMap(from_base64(step["precompiled_charsmap"].string()).value_or("")));
    } else {
      reject_value(step["type"]);
    }
  }
  return normalizer;
}

Split::Behavior read_behavior(const JsonNode& step) {
  const std::optional<JsonNode> name = step.find("behavior");
  if (!name) return Split::Behavior::isolated;
  return read_choice<Split::Behavior>(*name,
                                      {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"});
}

MarkSpaces read_metaspace(const JsonNode& step) {
  MarkSpaces mark{read_character(step["replacement"])};
  if (const std::optional<JsonNode> scheme = step.find("prepend_scheme")) {
    mark.prepend = read_choice<MarkSpaces::Prepend>(*scheme, {"never", "first", "always"});
  }
  if (!step.flag("add_prefix_space", true)) mark.prepend = MarkSpaces::Prepend::never;
  return mark;
}

PreTokenizer read_pre_tokenizer(const JsonNode& file) {
  using enum Split::Behavior;
  PreTokenizer pre_tokenizer;
  auto& steps = pre_tokenizer.steps;
  const auto split_by = [&](std::string_view regex, Split::Behavior behavior, bool invert = false) {
    steps.emplace_back(Split{Pattern::regex(regex), behavior, invert});
  };
  bool spells_bytes = false;
  for (const JsonNode& step : steps_of(file.find("pre_tokenizer"), "pretokenizers")) {
    const std::string_view type = step["type"].string();
    if (type == "Split") {
      steps.emplace_back(Split{read_pattern(step), read_behavior(step), step.flag("invert")});
    } else if (type == "ByteLevel") {
      if (std::exchange(spells_bytes, true)) step.reject("is a second ByteLevel, which is not supported");
      if (step.flag("add_prefix_space")) steps.emplace_back(MarkSpaces{" "});
      if (step.flag("use_regex", true)) split_by(kByteLevelWords, isolated);
      steps.emplace_back(PreTokenizer::SpellBytes{});
    } else if (type == "Metaspace") {
      const MarkSpaces mark = read_metaspace(step);
      steps.emplace_back(mark);
      if (step.flag("split", true)) steps.emplace_back(Split{Pattern::string(mark.marker), merged_with_next});
    } else if (type == "Digits") {
      split_by(fmt::format(R"([\p{{N}}{}])", kMoreDigits), step.flag("individual_digits") ? isolated : contiguous);
    } else if (type == "Punctuation") {
      split_at_punctuation(read_behavior(step), pre_tokenizer);
    } else if (type == "Whitespace") {
      split_by(R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)", removed, true);
    } else if (type == "WhitespaceSplit") {
      split_at_white_space(pre_tokenizer);
    } else if (type == "BertPreTokenizer") {
      split_at_white_space(pre_tokenizer);
      split_at_punctuation(isolated, pre_tokenizer);
    } else {
      reject_value(step["type"]);
    }
  }
  return pre_tokenizer;
}

Decoder::Strip read_strip(const JsonNode& step) {
  return {read_character(step["content"]), step["start"].count(), step["stop"].count()};
}

/// A reply is decoded as it comes, so a step that would have to look back over joined text is refused.
Decoder read_decoder(const JsonNode& file) {
  enum class Stage { tokens, bytes, joined, stripped };
  Stage stage = Stage::tokens;
  Decoder decoder{.space_between = !file.find("decoder")};
  for (const JsonNode& step : steps_of(file.find("decoder"), "decoders")) {
    const std::string_view type = step["type"].string();
    const auto only_if = [&](bool possible) {
      if (!possible) step.reject(fmt::format("is a {} after tokens are joined, which is not supported", type));
    };
    if (type == "Replace") {
      only_if(stage == Stage::tokens);
      decoder.rewrites.emplace_back(Decoder::Replace{read_pattern(step), std::string(step["content"].string())});
    } else if (type == "Metaspace") {
      only_if(stage == Stage::tokens);
      const MarkSpaces mark = read_metaspace(step);
      decoder.rewrites.emplace_back(
          Decoder::Replace{Pattern::string(mark.marker), " ", mark.prepend != MarkSpaces::Prepend::never});
    } else if (type == "WordPiece") {
      only_if(stage == Stage::tokens);
      decode_word_pieces(step["prefix"].string(), step.flag("cleanup", true), decoder);
    } else if (type == "Strip" && stage == Stage::tokens) {
      decoder.rewrites.emplace_back(read_strip(step));
    } else if (type == "Strip") {
      decoder.text_strip = read_strip(step);
      only_if(stage == Stage::joined && decoder.text_strip.right == 0);
      stage = Stage::stripped;
    } else if (type == "ByteFallback") {
      only_if(stage == Stage::tokens);
      decoder.byte_fallback = true;
      stage = Stage::bytes;
    } else if (type == "ByteLevel") {
      only_if(stage == Stage::tokens);
      decoder.byte_level = true;
      stage = Stage::joined;
    } else if (type == "Fuse") {
      stage = std::max(stage, Stage::joined);
    } else {
      reject_value(step["type"]);
    }
  }
  return decoder;
}

Vocabulary read_vocabulary(const JsonNode& node) {
  std::vector<Vocabulary::Entry> entries;
  entries.reserve(node.object().size());
  for (const auto [spelling, value] : node.object()) {
    std::uint64_t id = 0;
    if (spelling.size() > kMaxTokenBytes) node.reject(fmt::format("has a token longer than {} bytes", kMaxTokenBytes));
    if (value.get(id) != simdjson::SUCCESS || id >= kMaxTokens) {
      node.reject(fmt::format("gives '{}' an id that is not a whole number below {}", spelling, kMaxTokens));
    }
    entries.push_back({spelling, static_cast<TokenId>(id)});
  }
  return Vocabulary(entries);
}

/// Each entry is "left right" or ["left", "right"].
Merges read_merges(const JsonNode& node, const Vocabulary& vocabulary) {
  if (node.array().size() > kMaxTokens) node.reject(fmt::format("has more than {} entries", kMaxTokens));
  Merges merges(node.array().size());
  for (const simdjson::dom::element entry : node.array()) {
    std::string_view left;
    std::string_view right;
    simdjson::dom::array pair;
    bool is_pair = false;
    if (entry.get(left) == simdjson::SUCCESS) {
      if (left.starts_with("#version")) continue;
      is_pair = std::ranges::count(left, ' ') == 1;
      right = left.substr(left.find(' ') + 1);
      left = left.substr(0, left.find(' '));
    } else if (entry.get(pair) == simdjson::SUCCESS && pair.size() == 2) {
      is_pair = pair.at(0).get(left) == simdjson::SUCCESS && pair.at(1).get(right) == simdjson::SUCCESS;
    }
    if (!is_pair) node.reject(fmt::format("holds {:.80}, which is not a pair of tokens", simdjson::minify(entry)));
    merges.add(vocabulary, left, right);
  }
  return merges;
}

Model read_word_piece(const JsonNode& node) {
  Vocabulary vocabulary = read_vocabulary(node["vocab"]);
  const std::optional<TokenId> unknown = vocabulary.find(node["unk_token"].string());
  if (!unknown) node["unk_token"].reject("is not in the vocabulary");
  return {std::move(vocabulary), WordPiece{*unknown, std::string(node["continuing_subword_prefix"].string()),
                                           node["max_input_chars_per_word"].count()}};
}

/// Each entry of the vocabulary is a token and its score.
Model read_unigram(const JsonNode& node) {
  if (node.flag("byte_fallback")) node["byte_fallback"].reject("is not supported in a Unigram model");
  const JsonNode list = node["vocab"];
  std::vector<Vocabulary::Entry> entries;
  std::vector<double> scores;
  for (const simdjson::dom::element entry : list.array()) {
    if (entries.size() == kMaxTokens) list.reject(fmt::format("has more than {} entries", kMaxTokens));
    std::string_view spelling;
    if (entry.at(0).get(spelling) != simdjson::SUCCESS || spelling.size() > kMaxTokenBytes ||
        entry.at(1).get(scores.emplace_back()) != simdjson::SUCCESS) {
      list.reject(fmt::format("holds {:.80}, which is not a token of at most {} bytes and its score",
                              simdjson::minify(entry), kMaxTokenBytes));
    }
    entries.push_back({spelling, static_cast<TokenId>(entries.size())});
  }
  if (node["unk_id"].count() >= entries.size()) node["unk_id"].reject("is no token's id");
  return {Vocabulary(entries), Unigram(std::move(scores), static_cast<TokenId>(node["unk_id"].count()))};
}

/// The oldest files do not name their model's type.
std::string_view model_type(const JsonNode& node) {
  if (const std::optional<JsonNode> type = node.find("type")) return type->string();
  return node.find("unk_id") ? "Unigram" : node.find("max_input_chars_per_word") ? "WordPiece" : "BPE";
}

Model read_model(const JsonNode& node) {
  if (model_type(node) == "WordPiece") return read_word_piece(node);
  if (model_type(node) == "Unigram") return read_unigram(node);
  if (model_type(node) != "BPE") reject_value(node["type"]);
  if (const std::optional<JsonNode> dropout = node.find("dropout"); dropout && dropout->number() != 0) {
    dropout->reject("is not supported");
  }
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (const std::optional<JsonNode> affix = node.find(key); affix && !affix->string().empty()) reject_value(*affix);
  }
  Vocabulary vocabulary = read_vocabulary(node["vocab"]);
  Merges merges = read_merges(node["merges"], vocabulary);
  const std::optional<JsonNode> unknown = node.find("unk_token");
  const ModelOptions options{.unknown = unknown ? vocabulary.find(unknown->string()) : std::nullopt,
                             .fuse_unknown = node.flag("fuse_unk"),
                             .byte_fallback = node.flag("byte_fallback"),
                             .ignore_merges = node.flag("ignore_merges")};
  return {std::move(vocabulary), std::move(merges), options};
}

/// Like the reference, this numbers the tokens itself, and takes no notice of the ids that the list states.
std::map<TokenId, AddedToken> read_added_tokens(const JsonNode& file, Pipeline& pipeline) {
  const std::optional<JsonNode> list = file.find("added_tokens");
  if (!list) return {};
  const JsonNode listed = file["model"]["vocab"];
  auto next_id =
      static_cast<TokenId>(model_type(file["model"]) == "Unigram" ? listed.array().size() : listed.object().size());
  std::map<TokenId, AddedToken> tokens;
  for (const JsonNode& node : list->elements(kMaxAddedTokens)) {
    const std::string content(node["content"].string());
    if (content.size() > kMaxTokenBytes) node.reject(fmt::format("is longer than {} bytes", kMaxTokenBytes));
    if (content.empty()) continue;
    if (!pipeline.added_ids.contains(content)) {
      const std::optional<TokenId> in_model = pipeline.model.vocabulary().find(content);
      pipeline.added_ids[content] = in_model ? *in_model : next_id++;
    }
    const TokenId id = pipeline.added_ids[content];
    tokens[id] = {.content = content,
                  .id = id,
                  .special = node.flag("special") || tokens[id].special,
                  .normalized = node.flag("normalized"),
                  .single_word = node.flag("single_word"),
                  .strip_left = node.flag("lstrip"),
                  .strip_right = node.flag("rstrip")};
  }
  return tokens;
}

TokenId read_id(const JsonNode& node, const Pipeline& pipeline) {
  if (node.count() >= pipeline.exists.size()) node.reject(fmt::format("is {}, which is no token's id", node.count()));
  return static_cast<TokenId>(node.count());
}

/// Nothing unless the template under `key` holds so many texts.
std::optional<TokenFrame> read_template(const JsonNode& step, std::string_view key, int texts,
                                        const Pipeline& pipeline) {
  TokenFrame frame;
  int seen = 0;
  for (const JsonNode& part : step[key].elements(kMaxSteps)) {
    if (const std::optional<JsonNode> text = part.find("Sequence")) {
      if (++seen == 2) frame.marks_second = (*text)["type_id"].count() > 0;
      continue;
    }
    for (const JsonNode& id : step["special_tokens"][part["SpecialToken"]["id"].string()]["ids"].elements(kMaxSteps)) {
      (seen == 0 ? frame.before : seen < texts ? frame.between : frame.after).push_back(read_id(id, pipeline));
    }
  }
  return seen == texts ? std::optional(frame) : std::nullopt;
}

void read_bert_frames(const JsonNode& step, bool is_roberta, Pipeline& pipeline) {
  const auto token = [&](std::string_view key) {
    const std::vector<JsonNode> pair = step[key].elements(2);
    if (pair.size() != 2) step[key].reject("must be a token and its id");
    return read_id(pair[1], pipeline);
  };
  pipeline.frame = {.before = {token("cls")}, .after = {token("sep")}};
  pipeline.pair_frame = {pipeline.frame.before, std::vector(is_roberta ? 2 : 1, token("sep")), pipeline.frame.after,
                         !is_roberta};
}

void read_post_processor(const JsonNode& file, Pipeline& pipeline) {
  for (const JsonNode& step : steps_of(file.find("post_processor"), "processors")) {
    const std::string_view type = step["type"].string();
    if (type == "ByteLevel") continue;  // It only trims offsets.
    if (pipeline.frame.size() > 0) {
      step.reject("is a second step that adds tokens, which is not supported");
    }
    if (type == "TemplateProcessing") {
      const std::optional<TokenFrame> single = read_template(step, "single", 1, pipeline);
      if (!single) step["single"].reject("must hold the text exactly once");
      pipeline.frame = *single;
      if (step.find("pair")) pipeline.pair_frame = read_template(step, "pair", 2, pipeline);
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      read_bert_frames(step, type == "RobertaProcessing", pipeline);
    } else {
      reject_value(step["type"]);
    }
  }
}

}  // namespace

Pipeline parse_pipeline(std::string_view json) {
  if (json.size() > kMaxFileBytes) {
    fail(ErrorKind::bad_file, "the file is larger than the limit of {}", format_size(kMaxFileBytes));
  }
  simdjson::dom::parser parser;
  const JsonNode file = JsonNode::parse(parser, json);
  Pipeline pipeline;
  pipeline.model = read_model(file["model"]);
  pipeline.normalizer = read_normalizer(file);
  pipeline.pre_tokenizer = read_pre_tokenizer(file);
  pipeline.decoder = read_decoder(file);
  pipeline.complete(read_added_tokens(file, pipeline));
  read_post_processor(file, pipeline);
  return pipeline;
}

}  // namespace quire::bpe
